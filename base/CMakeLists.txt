find_package(spdlog REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(TOML REQUIRED IMPORTED_TARGET GLOBAL tomlplusplus)

lockstep_library(base HOT PUBLIC fmt::fmt PRIVATE PkgConfig::TOML spdlog::spdlog Threads::Threads)
