# The installed tree, which can be moved as a whole, and the Debian package of it.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

add_custom_target(lockstep_products DEPENDS lockstep_cli lockstep_shared lockstep_tuner_plugin)

set(libraries lockstep_shared lockstep_shared_tools)
if(LOCKSTEP_SIM)
  list(APPEND libraries lockstep_shared_sim)
endif()
install(TARGETS ${libraries} EXPORT lockstep INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS lockstep_cli lockstep_tuner_plugin LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/lockstep TYPE LIB)
install(DIRECTORY ../include/lockstep TYPE INCLUDE)
install(DIRECTORY ../datasets DESTINATION ${CMAKE_INSTALL_DATADIR}/lockstep)
install(DIRECTORY ../docs TYPE DOC)
install(FILES ../README.md ../LICENSE TYPE DOC)
install(FILES lockstep.bash RENAME lockstep
  DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)

set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/lockstep)
install(EXPORT lockstep NAMESPACE lockstep:: FILE lockstep-config.cmake DESTINATION ${cmake_folder})
write_basic_package_version_file(lockstep-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/lockstep-config-version.cmake DESTINATION ${cmake_folder})

file(RELATIVE_PATH headers_from_pkgconfig
  ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
foreach(library IN LISTS libraries)
  get_target_property(name ${library} OUTPUT_NAME)
  configure_file(lockstep.pc.in ${name}.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${name}.pc
    DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_STRIP_FILES ON)
  set(CPACK_PACKAGE_CONTACT "The Lockstep maintainers")
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION science)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  # Opened at run time, where they are there.
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libibverbs1, ibverbs-providers")
  include(CPack)
endif()
