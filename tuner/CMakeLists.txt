find_package(nlohmann_json REQUIRED)
find_package(tomlplusplus REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/tuner/(calibrate|plugin|tune)/[^/]*$")
lockstep_library(tuner SOURCES ${sources}
  PUBLIC lockstep_model
  PRIVATE nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus Threads::Threads)
target_compile_definitions(lockstep_tuner PRIVATE LOCKSTEP_VERSION="${PROJECT_VERSION}")
file(GLOB tables CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/datasets/tables/*.toml)
lockstep_embed(lockstep_tuner table_files ${tables})
file(GLOB libraries CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/datasets/stock/*.toml)
lockstep_embed(lockstep_tuner stock_files ${libraries})
file(GLOB rules CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/datasets/stock/rules/*.toml)
lockstep_embed(lockstep_tuner stock_rule_files ${rules})

# Tuning and calibration write reports, and reports draw the datasets of the target above.
file(GLOB tuning CONFIGURE_DEPENDS tune/*.cpp)
lockstep_library(tune SOURCES ${tuning} PUBLIC lockstep_tuner lockstep_report)

# A target of its own, so that only the programs that calibrate depend on the solver.
file(GLOB calibrating CONFIGURE_DEPENDS calibrate/*.cpp)
lockstep_library(calibrate HOT SOURCES ${calibrating} PUBLIC lockstep_tuner lockstep_report)
lockstep_link_ceres(lockstep_calibrate)

add_library(lockstep_tuner_plugin MODULE plugin/plugin.cpp)
set_target_properties(lockstep_tuner_plugin PROPERTIES OUTPUT_NAME lockstep-tuner)
lockstep_strict_warnings(lockstep_tuner_plugin)
lockstep_calls_foreign_functions(lockstep_tuner_plugin)
target_link_libraries(lockstep_tuner_plugin PRIVATE lockstep_tuner ${CMAKE_DL_LIBS})
target_link_options(lockstep_tuner_plugin PRIVATE
  LINKER:--as-needed LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/plugin/exports.map)
