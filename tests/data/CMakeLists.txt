lockstep_test(data_tests CLI LIBRARIES lockstep_report)
