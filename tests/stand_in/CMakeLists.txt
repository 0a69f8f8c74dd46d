# The CUDA back end, compiled as C++ against a stand-in for CUDA. ROWKIT_CUDA_LIBRARY makes rowkit load it.
add_library(rowkit_stand_in MODULE ${cuda_sources} devices.cpp grids.cpp memory.cpp streams.cpp)
set_target_properties(rowkit_stand_in PROPERTIES CXX_STANDARD 20 CXX_VISIBILITY_PRESET hidden
                                                 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_include_directories(rowkit_stand_in PRIVATE .)
target_compile_definitions(rowkit_stand_in PRIVATE CUB_WRAPPED_NAMESPACE=rowkit_cub)
target_compile_options(rowkit_stand_in PRIVATE -O1 -fno-strict-aliasing -Wno-unknown-pragmas)
target_link_libraries(rowkit_stand_in PRIVATE rowkit_internal Threads::Threads)
target_link_options(rowkit_stand_in PRIVATE LINKER:-z,nodelete)
set_source_files_properties(${cuda_sources} PROPERTIES LANGUAGE CXX)

# See memory.cpp. A misaligned access, which a GPU refuses, traps.
if(NOT ROWKIT_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set(checks -fsanitize=thread,alignment -fsanitize-undefined-trap-on-error --param=tsan-instrument-func-entry-exit=0)
  set_source_files_properties(${cuda_sources} PROPERTIES COMPILE_OPTIONS "${checks}")
  target_compile_definitions(rowkit_stand_in PRIVATE CHECK_ACCESSES)
  target_link_options(rowkit_stand_in PRIVATE LINKER:--no-undefined)
endif()
