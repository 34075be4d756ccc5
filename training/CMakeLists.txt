if(NOT LOCKSTEP_SIM)
  return()
endif()

find_package(nlohmann_json REQUIRED)
lockstep_library(training HOT PUBLIC lockstep_sweep PRIVATE nlohmann_json::nlohmann_json)
lockstep_link_ceres(lockstep_training)
# A batch of its own, so that only the programs that fit depend on the solver.
set_source_files_properties(fit.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

file(GLOB models CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/datasets/models/*.json)
lockstep_embed(lockstep_training model_files ${models})
