# These link the library's objects themselves, so that machine.c can stand in for some of its functions.
add_library(scripts OBJECT author.c dense.c index.c leaves.c machine.c session.c training.c)
target_link_libraries(scripts PUBLIC rowkit_internal rowkit::rowkit_static m)
foreach(name rki_cpu_backend rki_running_threads rki_parallel rki_host_allocate rki_take_piece malloc calloc free mmap)
  target_link_options(scripts INTERFACE LINKER:--wrap=${name})
endforeach()

add_executable(allocations allocations.c)
target_link_libraries(allocations PRIVATE scripts)
add_test(NAME allocations COMMAND allocations 300)

add_library(fuzz_target OBJECT api.c)
target_link_libraries(fuzz_target PRIVATE rowkit_internal)
if(ROWKIT_SANITIZE MATCHES fuzzer)
  # Coverage of the loops that fill and hash would only slow the search.
  set_source_files_properties(leaves.c machine.c session.c PROPERTIES COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link)
  add_executable(fuzz_api)
  target_link_libraries(fuzz_api PRIVATE fuzz_target scripts)
  target_link_options(fuzz_api PRIVATE -fsanitize=fuzzer)
endif()
