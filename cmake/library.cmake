# The shared and static libraries, and what C programs need to find them.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

add_library(rowkit SHARED ${objects})
add_library(rowkit_static STATIC ${objects})
foreach(library rowkit rowkit_static)
  add_library(rowkit::${library} ALIAS ${library})
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                               $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(${library} PRIVATE Threads::Threads m ${CMAKE_DL_LIBS})
endforeach()
set_target_properties(rowkit PROPERTIES SOVERSION 0)
set_target_properties(rowkit_static PROPERTIES OUTPUT_NAME rowkit)
if(NOT APPLE)
  # The pool's workers run the library's code until the process ends.
  target_link_options(rowkit PRIVATE LINKER:-z,nodelete)
  # The library's calls to its own public functions are direct.
  target_link_options(rowkit PRIVATE LINKER:-Bsymbolic-functions)
endif()

if(SKBUILD)
  # A wheel cannot hold links, so the library is one file, under the name that programs load it by.
  set_target_properties(rowkit_static PROPERTIES EXCLUDE_FROM_ALL ON)
  install(TARGETS rowkit LIBRARY DESTINATION rowkit NAMELINK_SKIP)
  install(DIRECTORY include/rowkit DESTINATION rowkit/include)
  return()
endif()
set_target_properties(rowkit PROPERTIES VERSION ${PROJECT_VERSION})

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/rowkit)
file(RELATIVE_PATH pkgconfig_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(TRANSFORM CMAKE_DL_LIBS PREPEND -l OUTPUT_VARIABLE pkgconfig_dl)
configure_file(cmake/rowkit.pc.in rowkit.pc @ONLY)
write_basic_package_version_file(rowkit-config-version.cmake COMPATIBILITY AnyNewerVersion)

install(TARGETS rowkit rowkit_static EXPORT rowkit-targets)
install(DIRECTORY include/rowkit TYPE INCLUDE)
install(EXPORT rowkit-targets NAMESPACE rowkit:: DESTINATION ${package_folder})
install(FILES cmake/rowkit-config.cmake ${PROJECT_BINARY_DIR}/rowkit-config-version.cmake DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/rowkit.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
