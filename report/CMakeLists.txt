lockstep_library(report PUBLIC lockstep_tuner)
