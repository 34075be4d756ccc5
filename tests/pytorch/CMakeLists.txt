# Each file is a test, which shows as skipped unless Python has PyTorch: see scripts/test-pytorch.
if(NOT TARGET lockstep_python)
  return()
endif()

file(GLOB files CONFIGURE_DEPENDS *_test.py)
foreach(file IN LISTS files)
  cmake_path(GET file STEM name)
  add_test(NAME pytorch_${name}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/with-pytorch ${Python_EXECUTABLE} ${file})
  set_tests_properties(pytorch_${name} PROPERTIES LABELS pytorch SKIP_RETURN_CODE 77 TIMEOUT 600
    ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python;HIP_DOUBLE_FOLDER=$<TARGET_FILE_DIR:hip_double>")
endforeach()
