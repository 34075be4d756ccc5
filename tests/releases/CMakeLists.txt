# Each folder here is a release, as `freeze` recorded it. Releases were built with the simulator.
if(NOT LOCKSTEP_SIM)
  return()
endif()

lockstep_test(releases_test CLI LIBRARIES lockstep_tuner LABELS releases)
add_dependencies(releases_test lockstep_shared lockstep_shared_sim lockstep_tuner_plugin)
target_compile_definitions(releases_test PRIVATE LIBRARY_FOLDER="${CMAKE_LIBRARY_OUTPUT_DIRECTORY}")

# An example is compiled with its release's headers, as a program that was never rebuilt has been.
function(lockstep_released_example release source)
  cmake_path(GET source STEM name)
  set(target released_${release}_${name})
  add_executable(${target} ${source})
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_include_directories(${target} BEFORE PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${release}/include)
  target_link_libraries(${target} PRIVATE lockstep_shared lockstep_shared_sim)
  add_test(NAME ${target} COMMAND ${target})
  set_tests_properties(${target} PROPERTIES
    LABELS releases ENVIRONMENT "LOCKSTEP_BACKEND=cpu;NCCL_SOCKET_IFNAME==lo" TIMEOUT 120)
endfunction()

file(GLOB manuals CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */manual.md)
foreach(manual IN LISTS manuals)
  cmake_path(GET manual PARENT_PATH release)
  add_test(NAME released_${release}_manual COMMAND ${PROJECT_SOURCE_DIR}/tests/docs/run-commands
    ${CMAKE_CURRENT_SOURCE_DIR}/${manual} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  set_tests_properties(released_${release}_manual PROPERTIES LABELS "docs;releases" TIMEOUT 1200)

  file(GLOB_RECURSE copies RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${release}/*.frozen)
  foreach(copy IN LISTS copies)
    cmake_path(REMOVE_EXTENSION copy LAST_ONLY OUTPUT_VARIABLE file)
    configure_file(${copy} ${file} COPYONLY)
    if(file MATCHES "/examples/")
      lockstep_released_example(${release} ${CMAKE_CURRENT_BINARY_DIR}/${file})
    endif()
  endforeach()
endforeach()
