find_package(nlohmann_json REQUIRED)

lockstep_test(select_tests CLI LIBRARIES lockstep_tune nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
add_dependencies(select_tests lockstep_tuner_plugin)
target_compile_definitions(select_tests PRIVATE
  LOCKSTEP_TUNER_PLUGIN="$<TARGET_FILE:lockstep_tuner_plugin>")

add_library(rccl_logger MODULE rccl_logger.c)
add_dependencies(select_tests rccl_logger)
target_compile_definitions(select_tests PRIVATE RCCL_LOGGER="$<TARGET_FILE:rccl_logger>")
