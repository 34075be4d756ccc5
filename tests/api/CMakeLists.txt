lockstep_test(api_test CLI LIBRARIES lockstep_shared lockstep_shared_tools)
target_compile_definitions(api_test PRIVATE LIBRARY_FOLDER="${CMAKE_LIBRARY_OUTPUT_DIRECTORY}")
