# The extension module, with the library linked in. One build serves every Python from 3.11.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB binding CONFIGURE_DEPENDS python/binding/*.c)
Python_add_library(_core MODULE ${binding} ${objects})
# The binding sees only the public headers.
target_include_directories(_core PRIVATE include)
target_compile_options(_core PRIVATE -fno-fast-math)
target_link_libraries(_core PRIVATE Threads::Threads m ${CMAKE_DL_LIBS})
target_compile_definitions(_core PRIVATE Py_LIMITED_API=0x030B0000)
set_target_properties(_core PROPERTIES SUFFIX .abi3.so)

if(SKBUILD)
  install(TARGETS _core DESTINATION rowkit)
endif()
