# The manual's commands use every part of the program.
if(NOT LOCKSTEP_SIM)
  return()
endif()

file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/*.md)
foreach(page IN LISTS pages)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page})
  file(STRINGS ${page} blocks REGEX "^```sh$")
  if(blocks)
    cmake_path(GET page STEM name)
    add_test(NAME docs_${name}
      COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run-commands ${page} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
    set_tests_properties(docs_${name} PROPERTIES LABELS docs TIMEOUT 600)
  endif()
endforeach()

# The tutorial's algorithm, cut out of the page.
file(READ ${PROJECT_SOURCE_DIR}/docs/tutorial.md tutorial)
string(REGEX MATCH "```cpp\n(.*namespace lockstep\n)```" block "${tutorial}")
file(CONFIGURE OUTPUT tutorial_algorithm.hpp CONTENT "${CMAKE_MATCH_1}" @ONLY)
lockstep_test(tutorial_test LABELS docs)
target_include_directories(tutorial_test PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
