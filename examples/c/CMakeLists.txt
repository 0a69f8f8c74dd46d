# Builds the examples against an installed rowkit:
#
#     cmake -S examples/c -B build/example -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build/example
cmake_minimum_required(VERSION 3.21)
project(rowkit_examples LANGUAGES C)

find_package(rowkit REQUIRED)
foreach(program train_table serve_bags)
  add_executable(${program} ${program}.c)
  target_link_libraries(${program} PRIVATE rowkit::rowkit)
endforeach()
