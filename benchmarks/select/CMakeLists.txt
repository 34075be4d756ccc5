if(NOT LOCKSTEP_SIM)
  return()
endif()

find_package(benchmark REQUIRED)
add_executable(select_benchmark select_benchmark.cpp)
lockstep_strict_warnings(select_benchmark)
# Its time is all spent in the libraries.
target_compile_options(select_benchmark PRIVATE -O0)
target_link_libraries(select_benchmark PRIVATE lockstep_sweep lockstep_bench benchmark::benchmark)
