# These link the static library, so that machine.c can stand in for some of its functions.
add_library(scripts OBJECT api.c author.c dense.c index.c keyed.c leaves.c machine.c session.c
                           shortage.c training.c)
target_link_libraries(scripts PUBLIC rowkit_internal rowkit::rowkit_static m)
foreach(name rki_cpu_backend rki_running_threads rki_parallel rki_host_allocate rki_take_piece rki_os_grow_pages
             malloc calloc free mmap)
  target_link_options(scripts INTERFACE LINKER:--wrap=${name})
endforeach()
# Filling and hashing would otherwise take most of the time.
set_source_files_properties(leaves.c PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")

foreach(program allocations seeded)
  add_executable(${program} ${program}.c)
  target_link_libraries(${program} PRIVATE scripts)
endforeach()
if(ROWKIT_SANITIZE)
  add_test(NAME allocations COMMAND allocations 1)
elseif(CMAKE_CROSSCOMPILING)
  add_test(NAME seeded.neon COMMAND seeded 0 200)
else()
  add_test(NAME allocations COMMAND allocations 10)
  add_test(NAME seeded COMMAND seeded 0 1500)
endif()

if(ROWKIT_SANITIZE MATCHES fuzzer)
  set_source_files_properties(machine.c session.c PROPERTIES COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link)
  add_executable(fuzz_api)
  target_link_libraries(fuzz_api PRIVATE scripts)
  target_link_options(fuzz_api PRIVATE -fsanitize=fuzzer)
endif()
