if(NOT LOCKSTEP_SIM)
  return()
endif()

find_package(benchmark REQUIRED)
add_executable(sim_benchmark sim_benchmark.cpp bare_ring.cpp)
lockstep_expose_headers(sim_benchmark PRIVATE)
lockstep_strict_warnings(sim_benchmark)
target_link_libraries(sim_benchmark PRIVATE
  lockstep_training lockstep_runtime PkgConfig::SIMGRID benchmark::benchmark)
