# Each test_ program uses the public API alone. It runs once for each instruction set that the machine has.
file(GLOB tests CONFIGURE_DEPENDS test_*.c)
set(isas portable avx2 avx512)
if(TARGET rowkit_neon)
  set(isas portable neon)
endif()
foreach(source ${tests} ${PROJECT_SOURCE_DIR}/examples/c/train_table.c)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE rowkit::rowkit Threads::Threads m)
  target_compile_definitions(${name} PRIVATE _POSIX_C_SOURCE=200809L SAMPLES="${PROJECT_SOURCE_DIR}/tests/data/")
  target_compile_options(${name} PRIVATE -ffp-contract=off)
  foreach(isa ${isas})
    add_test(NAME ${name}.${isa} COMMAND ${name})
    set_tests_properties(${name}.${isa} PROPERTIES ENVIRONMENT "ROWKIT_ISA=${isa};ROWKIT_NUM_THREADS=3"
                                                   SKIP_REGULAR_EXPRESSION "this machine offers only" TIMEOUT 300)
  endforeach()
endforeach()

# This one reaches inside, to pass the machine off as other kinds.
add_executable(processor_kinds processor_kinds.c)
target_link_libraries(processor_kinds PRIVATE rowkit_internal rowkit::rowkit_static m)
foreach(isa ${isas})
  add_test(NAME processor_kinds.${isa} COMMAND processor_kinds)
  set_tests_properties(processor_kinds.${isa} PROPERTIES ENVIRONMENT "ROWKIT_ISA=${isa};ROWKIT_NUM_THREADS=3"
                                                         SKIP_REGULAR_EXPRESSION "this machine offers only" TIMEOUT 300)
endforeach()

foreach(name cgroup_limits op_contract)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE rowkit_internal rowkit::rowkit_static m)
  add_test(NAME ${name} COMMAND ${name})
endforeach()

# tests/python/examples/test_serve_bags.py runs this example. Here it gets the warnings and the linter.
add_executable(serve_bags ${PROJECT_SOURCE_DIR}/examples/c/serve_bags.c)
target_link_libraries(serve_bags PRIVATE rowkit::rowkit)

add_executable(digests digests.c)
target_link_libraries(digests PRIVATE rowkit::rowkit m)

add_executable(on_a_gpu on_a_gpu.c)
target_link_libraries(on_a_gpu PRIVATE rowkit::rowkit)
if(TARGET rowkit_stand_in)
  add_test(NAME on_the_stand_in COMMAND on_a_gpu)
  set_tests_properties(on_the_stand_in PROPERTIES ENVIRONMENT ROWKIT_CUDA_LIBRARY=$<TARGET_FILE:rowkit_stand_in>)
  add_test(NAME headers_compile_as_cxx17
           COMMAND ${CMAKE_CXX_COMPILER} -std=c++17 -Wall -Wextra -Wpedantic -Werror -fsyntax-only -x c++
                   -I${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/include/rowkit/rowkit.h)
endif()
