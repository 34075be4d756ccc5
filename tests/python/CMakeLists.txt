if(NOT LOCKSTEP_PYTHON OR NOT LOCKSTEP_SIM)
  return()
endif()

file(GLOB tests CONFIGURE_DEPENDS test_*.py)
foreach(file IN LISTS tests ITEMS ${PROJECT_SOURCE_DIR}/examples/tools.py)
  cmake_path(GET file STEM name)
  add_test(NAME python_${name} COMMAND ${Python_EXECUTABLE} -B ${file}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(python_${name} PROPERTIES
    LABELS python TIMEOUT 600 ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)
endforeach()
