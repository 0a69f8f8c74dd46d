# The CUDA back end: a shared library of its own, with the CUDA runtime linked in, which the library loads on first use.
set(ROWKIT_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO to do so if nvcc is found")
set(ROWKIT_CUDA_ARCHITECTURES AUTO CACHE STRING
    "The GPUs to compile for, such as 90-real; COMMON for sm_75 to sm_120; or AUTO for this machine's, or else COMMON")
set(oldest_cuda 12.8)

if(ROWKIT_CUDA STREQUAL "AUTO")
  include(CheckLanguage)
  check_language(CUDA)
endif()
if(NOT ROWKIT_CUDA OR (ROWKIT_CUDA STREQUAL "AUTO" AND NOT CMAKE_CUDA_COMPILER))
  return()
endif()
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS oldest_cuda)
  set(problem "The CUDA back end needs CUDA ${oldest_cuda} or later, and nvcc is ${CMAKE_CUDA_COMPILER_VERSION}")
  if(NOT ROWKIT_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "${problem}")
  endif()
  message(WARNING "${problem}; building without it")
  return()
endif()

include(${CMAKE_CURRENT_LIST_DIR}/cuda_architectures.cmake)
choose_cuda_architectures("${ROWKIT_CUDA_ARCHITECTURES}" CMAKE_CUDA_ARCHITECTURES)
message(STATUS "Building the CUDA back end for ${CMAKE_CUDA_ARCHITECTURES}")

add_library(rowkit_cuda MODULE ${cuda_sources})
set_target_properties(rowkit_cuda PROPERTIES CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY Static CUDA_VISIBILITY_PRESET hidden
                                             COMPILE_OPTIONS "" LINK_OPTIONS "")
target_include_directories(rowkit_cuda PRIVATE include src)
target_compile_definitions(rowkit_cuda PRIVATE CUB_WRAPPED_NAMESPACE=rowkit_cub)
target_compile_options(rowkit_cuda PRIVATE --fmad=false --ftz=false --prec-div=true --prec-sqrt=true --extended-lambda
                                           -Xfatbin=-compress-all $<$<BOOL:${ROWKIT_WERROR}>:-Werror=all-warnings>)
target_link_options(rowkit_cuda PRIVATE LINKER:-z,nodelete LINKER:--exclude-libs,ALL)
# With ROWKIT_WERROR, a primitive whose registers spill fails the build.
set_source_files_properties(src/cuda/copy_rows.cu src/cuda/group.cu src/cuda/reduce_rows.cu src/cuda/reduce_and_update.cu
                            src/cuda/update.cu
                            PROPERTIES COMPILE_OPTIONS "-Xptxas=--warn-on-spills,--warn-on-local-memory-usage")

# A quick check that the oldest and the newest cards have the instructions that kernels use. Nothing links it.
add_library(rowkit_cuda_sample OBJECT EXCLUDE_FROM_ALL src/cuda/cards.cu src/cuda/copy_rows.cu src/cuda/update.cu)
foreach(property CUDA_STANDARD INCLUDE_DIRECTORIES COMPILE_DEFINITIONS COMPILE_OPTIONS)
  get_target_property(value rowkit_cuda ${property})
  set_target_properties(rowkit_cuda_sample PROPERTIES ${property} "${value}")
endforeach()
set_target_properties(rowkit_cuda_sample PROPERTIES CUDA_ARCHITECTURES "75-real;120-real")

if(SKBUILD)
  install(TARGETS rowkit_cuda DESTINATION rowkit)
else()
  include(GNUInstallDirs)
  install(TARGETS rowkit_cuda DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
