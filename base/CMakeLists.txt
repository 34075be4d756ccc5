find_package(spdlog REQUIRED)
find_package(ZLIB REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(TOML REQUIRED IMPORTED_TARGET GLOBAL tomlplusplus)
find_path(FCCP_INCLUDE_DIR libfccp/csv.h REQUIRED)

lockstep_library(base HOT
  PUBLIC fmt::fmt PRIVATE PkgConfig::TOML spdlog::spdlog Threads::Threads ZLIB::ZLIB)
target_include_directories(lockstep_base SYSTEM PRIVATE ${FCCP_INCLUDE_DIR})
