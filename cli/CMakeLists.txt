find_package(nlohmann_json REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(lockstep_cli ${sources})
set_target_properties(lockstep_cli PROPERTIES OUTPUT_NAME lockstep)
lockstep_expose_headers(lockstep_cli PRIVATE)
lockstep_strict_warnings(lockstep_cli)
target_compile_definitions(lockstep_cli PRIVATE LOCKSTEP_VERSION="${PROJECT_VERSION}")
# Parsing and printing cost far more to optimise than to run.
target_compile_options(lockstep_cli PRIVATE -O0)
# These files are the exception: they may print a million rows.
set_source_files_properties(output.cpp probe_output.cpp PROPERTIES
  COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-O2>)
target_link_libraries(lockstep_cli PRIVATE
  lockstep_tasks
  lockstep_calibrate
  lockstep_runtime
  lockstep_bench
  lockstep_net
  lockstep_probe
  nlohmann_json::nlohmann_json)
