# Stand-ins for libamdhip64 and, where cuda.h is found, for libcuda. A test either links one, or
# runs a program with LD_LIBRARY_PATH=$<TARGET_FILE_DIR:hip_double>.
add_library(double_objects OBJECT copies.cpp devices.cpp kernels.cpp memory.cpp streams.cpp)
target_link_libraries(double_objects PUBLIC lockstep_cpu lockstep_emulator)
target_compile_options(double_objects PRIVATE -O0)
lockstep_expose_headers(double_objects PUBLIC)
lockstep_strict_warnings(double_objects)
target_compile_definitions(double_objects PUBLIC __HIP_PLATFORM_AMD__)

get_target_property(code_objects lockstep_code_objects FILES)
if(NOT code_objects MATCHES "gfx942")
  target_compile_definitions(double_objects PUBLIC STAND_IN_KERNEL_FILE="${CMAKE_CURRENT_LIST_FILE}")
endif()

function(lockstep_double name library version)
  add_library(${name} SHARED ${ARGN})
  set_target_properties(${name} PROPERTIES OUTPUT_NAME ${library} SOVERSION ${version}
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${library})
  target_link_libraries(${name} PRIVATE double_objects)
  target_compile_definitions(${name} INTERFACE __HIP_PLATFORM_AMD__)
  target_link_options(${name} PRIVATE LINKER:--exclude-libs,ALL)
  lockstep_expose_headers(${name} INTERFACE)
endfunction()

lockstep_double(hip_double amdhip64 7)
lockstep_test(hip_device_test CONCURRENT SOURCES gpu_device_test.cpp
  LIBRARIES lockstep_test_rig lockstep_hip hip_double)

find_path(LOCKSTEP_CUDA_HEADERS cuda.h HINTS ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES include)
if(LOCKSTEP_CUDA_HEADERS AND (code_objects MATCHES "fatbin" OR NOT code_objects))
  lockstep_double(cuda_double cuda 1 cuda_face.cpp)
  target_include_directories(cuda_double SYSTEM PRIVATE ${LOCKSTEP_CUDA_HEADERS})
  set_target_properties(cuda_double PROPERTIES CXX_VISIBILITY_PRESET default)
  target_compile_options(cuda_double PRIVATE -O0)
  target_link_options(cuda_double PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/cuda_face.map)
  lockstep_strict_warnings(cuda_double)
  lockstep_test(cuda_device_test SOURCES $<TARGET_OBJECTS:hip_device_test>
    LIBRARIES lockstep_test_rig lockstep_hip cuda_double)
  add_dependencies(cuda_device_test hip_device_test)
  set_target_properties(cuda_device_test PROPERTIES LINKER_LANGUAGE CXX)
endif()
