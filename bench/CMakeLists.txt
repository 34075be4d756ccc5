lockstep_library(bench
  PUBLIC lockstep_check lockstep_client lockstep_runtime lockstep_tuner PRIVATE lockstep_hip)
