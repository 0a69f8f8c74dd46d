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

# The extension's types. Type checkers read an editable install from the source tree, so there the stub goes into it.
set(stub ${PROJECT_BINARY_DIR}/_core.pyi)
if(SKBUILD_STATE STREQUAL editable)
  set(stub ${PROJECT_SOURCE_DIR}/python/rowkit/_core.pyi)
endif()
add_custom_command(OUTPUT ${stub} DEPENDS _core python/binding/stub.pyi python/binding/write_stub.py VERBATIM
  COMMAND Python::Interpreter ${PROJECT_SOURCE_DIR}/python/binding/write_stub.py $<TARGET_FILE:_core> ${stub})
add_custom_target(stub ALL DEPENDS ${stub})

if(SKBUILD)
  install(TARGETS _core DESTINATION rowkit)
  install(FILES ${stub} DESTINATION rowkit)
endif()
