find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
if(LOCKSTEP_SIM)
  file(GLOB simulating CONFIGURE_DEPENDS simulating/*.cpp)
endif()

lockstep_library(tasks SOURCES ${sources} ${simulating}
  PUBLIC lockstep_tune lockstep_traces CLI11::CLI11
  PRIVATE lockstep_calibrate $<TARGET_NAME_IF_EXISTS:lockstep_training> nlohmann_json::nlohmann_json)
target_compile_definitions(lockstep_tasks PRIVATE $<$<BOOL:${LOCKSTEP_SIM}>:LOCKSTEP_SIM>)
# Options and wording cost far more to optimise than to run.
target_compile_options(lockstep_tasks PRIVATE -O0)
# These files are the exception: they may handle a million rows.
set_source_files_properties(rows.cpp dataset_output.cpp PROPERTIES
  COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-O2>)
set_target_properties(lockstep_tasks PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
