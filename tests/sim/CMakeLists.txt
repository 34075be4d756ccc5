if(LOCKSTEP_SIM)
  lockstep_test(sim_tests CLI LIBRARIES lockstep_training lockstep_traces)
endif()
