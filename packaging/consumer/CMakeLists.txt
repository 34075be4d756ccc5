# A user's project: it builds the examples against an installed Lockstep or, given LOCKSTEP_GIT_URL,
# against one that it fetches.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

if(LOCKSTEP_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(lockstep GIT_REPOSITORY ${LOCKSTEP_GIT_URL} GIT_TAG main)
  FetchContent_MakeAvailable(lockstep)
else()
  find_package(lockstep 0.1 REQUIRED)
endif()

add_executable(run ../../examples/run.cpp)
target_link_libraries(run PRIVATE lockstep::lockstep)
add_executable(simulate ../../examples/simulate.cpp)
target_link_libraries(simulate PRIVATE lockstep::sim)
add_executable(tools ../../examples/tools.cpp)
target_link_libraries(tools PRIVATE lockstep::tools)
