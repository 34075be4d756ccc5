lockstep_library(test_rig SOURCES rig.cpp PUBLIC lockstep_check lockstep_cpu lockstep_test_support)
target_compile_options(lockstep_test_rig PRIVATE -O0)

lockstep_library(emulated_rig SOURCES emulated_rig.cpp metered_costs.cpp metering.cpp
  PUBLIC lockstep_test_rig lockstep_emulator lockstep_tuner)
target_compile_options(lockstep_emulated_rig PRIVATE -O0)
target_compile_definitions(lockstep_emulated_rig PRIVATE
  CODE_OBJECT_FOLDER="${PROJECT_BINARY_DIR}/kernels")
add_dependencies(lockstep_emulated_rig lockstep_code_objects)
