lockstep_library(model HOT PUBLIC lockstep_base)

find_package(pugixml REQUIRED)
target_link_libraries(lockstep_model PRIVATE pugixml::pugixml PkgConfig::TOML)

file(GLOB presets CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/datasets/machines/*.toml)
lockstep_embed(lockstep_model preset_files ${presets})
