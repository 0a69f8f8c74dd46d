# SKBUILD is set when pip builds the Python package. Otherwise this builds and installs the C library.
cmake_minimum_required(VERSION 3.21)

file(STRINGS include/rowkit/base.h version REGEX "define RK_VERSION")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
project(rowkit VERSION ${version} DESCRIPTION "Deep-learning operations that take an index" LANGUAGES C)

option(ROWKIT_TESTS "Build the C tests and the C example" OFF)
option(ROWKIT_BINDING "Also build the Python extension, for development" OFF)
option(ROWKIT_WERROR "Treat warnings as errors" OFF)
set(ROWKIT_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_package(Threads REQUIRED)

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers $<$<BOOL:${ROWKIT_WERROR}>:-Werror>)
if(ROWKIT_SANITIZE)
  add_compile_options(-fsanitize=${ROWKIT_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${ROWKIT_SANITIZE})
endif()

# What every file of the library is compiled with. The same bits everywhere need every operation rounded by itself.
add_library(rowkit_internal INTERFACE)
target_include_directories(rowkit_internal INTERFACE include src)
target_compile_definitions(rowkit_internal INTERFACE _GNU_SOURCE= $<$<BOOL:${SKBUILD}>:RK_API=>)
target_compile_options(rowkit_internal INTERFACE -fno-fast-math -ffp-contract=off -fno-math-errno)

file(GLOB sources CONFIGURE_DEPENDS src/core/*.c src/ops/*.c src/autograd/*.c src/graph/*.c src/cpu/select.c)
add_library(rowkit_common OBJECT ${sources})
target_link_libraries(rowkit_common PRIVATE rowkit_internal)
set(objects $<TARGET_OBJECTS:rowkit_common>)

file(GLOB kernels CONFIGURE_DEPENDS src/cpu/*.c)
list(FILTER kernels EXCLUDE REGEX "select\\.c$")

macro(add_kernels isa)
  add_library(rowkit_${isa} OBJECT ${kernels})
  target_link_libraries(rowkit_${isa} PRIVATE rowkit_internal)
  target_compile_options(rowkit_${isa} PRIVATE ${ARGN})
  list(APPEND objects $<TARGET_OBJECTS:rowkit_${isa}>)
endmacro()

add_kernels(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|AMD64)$")
  set(avx2 -mavx2 -mbmi2 -mf16c -mpopcnt)
  add_kernels(avx2 -DRKI_AVX2 ${avx2})
  add_kernels(avx512 -DRKI_AVX512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  target_compile_definitions(rowkit_common PRIVATE RKI_HAS_X86_KERNELS)
endif()

if(SKBUILD OR ROWKIT_BINDING)
  include(cmake/python.cmake)
endif()
if(NOT SKBUILD)
  include(cmake/library.cmake)
endif()
if(ROWKIT_TESTS)
  enable_testing()
  add_subdirectory(tests/c)
endif()
