# Tests that run AMD machine code on tests/emulator. With no AMD compiler they are skipped.
set(code_objects "")
if("gfx950" IN_LIST lockstep_amd_archs)
  lockstep_amd_code_object(litmus.co litmus.hip gfx950)
endif()
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
lockstep_test(emulated_test SOURCES ${sources} ${code_objects} LIBRARIES lockstep_emulated_rig
  LABELS emulated)
target_compile_definitions(emulated_test PRIVATE LITMUS_FILE="${CMAKE_CURRENT_BINARY_DIR}/litmus.co"
  SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")
# The conformance suite takes longest, so each target has a test of its own.
set_property(TEST emulated_test APPEND PROPERTY ENVIRONMENT "GTEST_FILTER=-*Conformance*")

foreach(arch IN ITEMS gfx942 gfx950)
  if(NOT arch IN_LIST lockstep_amd_archs)
    continue()
  endif()
  add_test(NAME conformance_on_${arch}
    COMMAND emulated_test --gtest_brief=1 --gtest_filter=*Conformance*${arch}*)
  add_test(NAME programs_on_${arch} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run-programs
    $<TARGET_FILE:lockstep_cli>)
  set_tests_properties(programs_on_${arch} PROPERTIES ENVIRONMENT
    "HIP_DOUBLE_EMULATE=${arch};LD_LIBRARY_PATH=$<TARGET_FILE_DIR:hip_double>")
  set_tests_properties(conformance_on_${arch} programs_on_${arch} PROPERTIES
    LABELS emulated TIMEOUT 3600)
endforeach()
