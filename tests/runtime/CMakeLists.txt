lockstep_test(runtime_test CONCURRENT VERBS LIBRARIES lockstep_client lockstep_check lockstep_hip)
add_dependencies(runtime_test hip_double)
lockstep_calls_foreign_functions(runtime_test)
target_compile_definitions(runtime_test PRIVATE HIP_DOUBLE_FOLDER="$<TARGET_FILE_DIR:hip_double>")
# Lets leak_test.cpp count calls of operator new, under the sanitizers too.
target_link_options(runtime_test PRIVATE LINKER:--wrap=_Znwm)
# Lets survival_test.cpp end a rank between any two of its messages.
target_link_options(runtime_test PRIVATE LINKER:--wrap=send)

# The same tests on the HIP double, with as few hardware queues as AMD's training scripts leave.
target_link_options(runtime_test PRIVATE LINKER:--wrap=_ZN8lockstep7backend8open_gpuEi)
set(on_double "TEST_ON_HIP_DOUBLE=1;GPU_MAX_HW_QUEUES=2")
# Most tests of failover only wait for the network, which the device has no part in.
add_test(NAME runtime_on_hip_double COMMAND runtime_test --gtest_brief=1
  --gtest_filter=-Failover.A*:Failover.Interfaces*:Failover.Control*)
set_tests_properties(runtime_on_hip_double PROPERTIES TIMEOUT 900 ENVIRONMENT "${on_double}")
if(LOCKSTEP_VERBS)
  add_test(NAME runtime_on_hip_double_verbs COMMAND runtime_test --gtest_filter=*Verbs*)
  set_tests_properties(runtime_on_hip_double_verbs PROPERTIES
    LABELS verbs TIMEOUT 600 ENVIRONMENT "${on_double}")
endif()
