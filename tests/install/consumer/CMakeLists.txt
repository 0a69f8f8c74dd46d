# A project that enables only LANGUAGE, and links PROGRAM with LIBRARY.
cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES ${LANGUAGE})

find_package(rowkit 0.1 REQUIRED)
add_executable(program ${PROGRAM})
target_compile_options(program PRIVATE -Wall -Wextra -Wpedantic -Werror)
target_link_libraries(program PRIVATE ${LIBRARY})
