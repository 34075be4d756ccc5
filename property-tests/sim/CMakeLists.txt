if(LOCKSTEP_SIM)
  lockstep_test(sim_properties LIBRARIES lockstep_training rapidcheck)
  set_tests_properties(sim_properties PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1 max_success=200")
endif()
