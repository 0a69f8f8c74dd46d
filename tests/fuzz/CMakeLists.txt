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

foreach(program allocations block_allocations group_allocations load_allocations mark_allocations seeded)
  add_executable(${program} ${program}.c)
  target_link_libraries(${program} PRIVATE scripts)
endforeach()

add_library(survey OBJECT survey.c)
target_link_libraries(survey PUBLIC scripts)
target_link_options(survey INTERFACE LINKER:--wrap=nanosleep)
add_executable(file_allocations file_allocations.c)
target_link_libraries(file_allocations PRIVATE survey scripts)
file(GLOB samples CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/data/*.safetensors)
add_test(NAME file_allocations COMMAND file_allocations ${samples})
add_test(NAME block_allocations COMMAND block_allocations)
add_test(NAME group_allocations COMMAND group_allocations)
add_test(NAME load_allocations COMMAND load_allocations)
add_test(NAME mark_allocations COMMAND mark_allocations)

if(ROWKIT_SANITIZE)
  add_test(NAME allocations COMMAND allocations 1)
elseif(CMAKE_CROSSCOMPILING)
  add_test(NAME seeded.neon COMMAND seeded 0 200)
else()
  add_test(NAME allocations COMMAND allocations 10)
  add_test(NAME seeded COMMAND seeded 0 1500)
endif()

if(ROWKIT_SANITIZE MATCHES fuzzer)
  set_source_files_properties(machine.c session.c survey.c PROPERTIES COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link)
  add_executable(fuzz_api)
  target_link_libraries(fuzz_api PRIVATE scripts)
  target_link_options(fuzz_api PRIVATE -fsanitize=fuzzer)
  # files.py loads this, and atheris supplies libFuzzer and the sanitizers' runtime.
  add_library(fuzz_files MODULE)
  target_link_libraries(fuzz_files PRIVATE survey scripts)
endif()
