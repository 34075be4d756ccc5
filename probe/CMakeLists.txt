find_package(PkgConfig REQUIRED)
pkg_check_modules(NUMA REQUIRED IMPORTED_TARGET GLOBAL numa)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
if(NOT LOCKSTEP_SIM)
  list(FILTER sources EXCLUDE REGEX "/simulated.cpp$")
endif()
lockstep_library(probe SOURCES ${sources}
  PUBLIC lockstep_tuner lockstep_report
  PRIVATE lockstep_runtime lockstep_check lockstep_cpu lockstep_hip lockstep_net
    $<TARGET_NAME_IF_EXISTS:lockstep_simulator> PkgConfig::NUMA Threads::Threads)
target_compile_definitions(lockstep_probe PUBLIC $<$<BOOL:${LOCKSTEP_SIM}>:LOCKSTEP_SIM>)
