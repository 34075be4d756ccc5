if(LOCKSTEP_SIM)
  lockstep_library(sweep PUBLIC lockstep_simulator lockstep_tuner PRIVATE lockstep_runtime)
endif()
