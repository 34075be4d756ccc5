find_package(nlohmann_json REQUIRED)

lockstep_library(report PUBLIC lockstep_tuner PRIVATE nlohmann_json::nlohmann_json)
