find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
if(LOCKSTEP_SIM)
  file(GLOB simulating CONFIGURE_DEPENDS simulating/*.cpp)
endif()

add_executable(lockstep_cli ${sources} ${simulating})
set_target_properties(lockstep_cli PROPERTIES OUTPUT_NAME lockstep)
lockstep_expose_headers(lockstep_cli PRIVATE)
lockstep_strict_warnings(lockstep_cli)
target_compile_definitions(lockstep_cli PRIVATE LOCKSTEP_VERSION="${PROJECT_VERSION}")
# Parsing and printing cost far more to optimise than to run.
target_compile_options(lockstep_cli PRIVATE -O0)
# These files are the exception: they may print a million rows.
set_source_files_properties(output.cpp dataset_output.cpp probe_output.cpp PROPERTIES
  COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-O2>)
target_link_libraries(lockstep_cli PRIVATE
  lockstep_model
  lockstep_tune
  lockstep_calibrate
  $<TARGET_NAME_IF_EXISTS:lockstep_sweep>
  $<TARGET_NAME_IF_EXISTS:lockstep_training>
  lockstep_traces
  lockstep_runtime
  lockstep_bench
  lockstep_net
  lockstep_probe
  CLI11::CLI11
  nlohmann_json::nlohmann_json)
