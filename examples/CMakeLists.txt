# Each example sees only the public headers and one shared library, and is a test.
function(lockstep_example source library)
  cmake_path(GET source STEM name)
  add_executable(example_${name} ${source})
  set_target_properties(example_${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(example_${name} PRIVATE ${library})
  lockstep_strict_warnings(example_${name})
  add_test(NAME example_${name} COMMAND example_${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(example_${name} PROPERTIES
    ENVIRONMENT "LOCKSTEP_BACKEND=cpu;NCCL_SOCKET_IFNAME==lo" TIMEOUT 120)
endfunction()

lockstep_example(plan.cpp lockstep::lockstep)
lockstep_example(run.cpp lockstep::lockstep)
lockstep_example(all_reduce.c lockstep::lockstep)
if(TARGET lockstep::sim)
  lockstep_example(simulate.cpp lockstep::sim)
  lockstep_example(tools.cpp lockstep::tools)
endif()
