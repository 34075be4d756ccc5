lockstep_library(kernels HOT PUBLIC lockstep_model)

set(code_objects "")
foreach(arch IN LISTS lockstep_amd_archs)
  lockstep_amd_code_object(${arch}.co gpu/entry.hip ${arch})
endforeach()

if(LOCKSTEP_GPU_KERNELS AND LOCKSTEP_CUDA_COMPILER)
  # The fat binary has PTX too, which the driver compiles for later GPUs.
  lockstep_code_object(cuda.fatbin gpu/entry.hip ${LOCKSTEP_CUDA_COMPILER} -x cu --fatbin
    -MD -MF cuda.fatbin.d -arch=sm_${LOCKSTEP_CUDA_ARCH} --expt-relaxed-constexpr --fmad=false
    -Xptxas=--warn-on-spills,--warn-on-local-memory-usage
    $<$<BOOL:${LOCKSTEP_WERROR}>:--Werror=all-warnings>)
endif()

add_custom_target(lockstep_code_objects DEPENDS ${code_objects})
set_target_properties(lockstep_code_objects PROPERTIES FILES "${code_objects}")
