# Builds the example against an installed rowkit:
#
#     cmake -S examples/c -B build/example -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build/example
cmake_minimum_required(VERSION 3.21)
project(train_table LANGUAGES C)

find_package(rowkit REQUIRED)
add_executable(train_table train_table.c)
target_link_libraries(train_table PRIVATE rowkit::rowkit)
