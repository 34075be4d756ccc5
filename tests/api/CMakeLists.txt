lockstep_test(api_test CLI LIBRARIES lockstep_shared)
