# The extension module, which links to the shared library. One build serves every Python from 3.11.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB binding CONFIGURE_DEPENDS python/binding/*.c)
Python_add_library(_core MODULE ${binding})
# The binding sees only the public headers.
target_link_libraries(_core PRIVATE rowkit Threads::Threads m ${CMAKE_DL_LIBS})
# Without the PLT, a call into the library is one instruction, as a call within the extension is.
target_compile_options(_core PRIVATE -fno-fast-math -fno-plt)
target_compile_definitions(_core PRIVATE Py_LIMITED_API=0x030B0000)
set_target_properties(_core PROPERTIES SUFFIX .abi3.so INSTALL_RPATH $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)
if(NOT APPLE)
  # An RPATH, unlike a RUNPATH, comes before LD_LIBRARY_PATH, where there may be another release of the library.
  target_link_options(_core PRIVATE LINKER:--disable-new-dtags)
endif()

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
elseif(NOT EXISTS ${PROJECT_BINARY_DIR}/include)
  # `python -m rowkit config` looks for the headers beside the library, where a wheel has them.
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include ${PROJECT_BINARY_DIR}/include SYMBOLIC)
endif()
