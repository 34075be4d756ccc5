# The GPU compilers are run directly: they make bare code objects, and need nothing of ROCm or of
# the CUDA runtime.
set(LOCKSTEP_AMD_ARCHS "gfx942;gfx950;gfx1250" CACHE STRING "AMD GPUs to compile kernels for")
set(LOCKSTEP_CUDA_ARCH "90" CACHE STRING "The oldest NVIDIA compute capability to compile for")

if(LOCKSTEP_GPU_KERNELS)
  find_program(LOCKSTEP_AMD_COMPILER NAMES clang++-22 amdclang++ clang++
    HINTS ENV ROCM_PATH /opt/rocm PATH_SUFFIXES bin)
  find_program(LOCKSTEP_CUDA_COMPILER nvcc HINTS ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES bin)
endif()

# Every ROCm 6 and 7 loads version 5.
set(lockstep_amd_compile ${LOCKSTEP_AMD_COMPILER} -x hip --offload-device-only
  --no-gpu-bundle-output -nogpulib -nogpuinc -mcode-object-version=5)

# lockstep_amd_archs: those of LOCKSTEP_AMD_ARCHS that the compiler knows.
# lockstep_llvm_objdump and its like: the tools that came with the compiler.
if(LOCKSTEP_GPU_KERNELS AND LOCKSTEP_AMD_COMPILER)
  foreach(arch IN LISTS LOCKSTEP_AMD_ARCHS)
    execute_process(COMMAND ${lockstep_amd_compile} --offload-arch=${arch} -fsyntax-only
      -include ${PROJECT_SOURCE_DIR}/kernels/gpu/probe.hip /dev/null
      RESULT_VARIABLE refused OUTPUT_QUIET ERROR_QUIET)
    if(refused)
      message(WARNING "${LOCKSTEP_AMD_COMPILER} cannot compile kernels for ${arch}, which is left "
        "out. Set LOCKSTEP_AMD_COMPILER to a newer clang.")
    else()
      list(APPEND lockstep_amd_archs ${arch})
    endif()
  endforeach()
  foreach(tool IN ITEMS objdump readelf symbolizer)
    execute_process(COMMAND ${LOCKSTEP_AMD_COMPILER} -print-prog-name=llvm-${tool}
      OUTPUT_VARIABLE lockstep_llvm_${tool} OUTPUT_STRIP_TRAILING_WHITESPACE)
  endforeach()
endif()

# lockstep_code_object(<file name> <source> <compiler> [argument...])
# Makes the file in the current binary folder, and appends its path to `code_objects`.
function(lockstep_code_object name source)
  set(file ${CMAKE_CURRENT_BINARY_DIR}/${name})
  cmake_path(ABSOLUTE_PATH source)
  add_custom_command(OUTPUT ${file} DEPENDS ${source} DEPFILE ${file}.d VERBATIM
    COMMAND_EXPAND_LISTS COMMAND ${ARGN} -std=c++20 -I${PROJECT_SOURCE_DIR} -o ${file} ${source}
    COMMENT "Compiling kernels: ${name}")
  set(code_objects ${code_objects} ${file} PARENT_SCOPE)
endfunction()

# Nearly all of our branches are the same for a whole wave, and LLVM is told to leave those as they
# are rather than turn them into masks. Nor is it to move work out of loops late: most run once.
# Nor is it to stop inlining when a kernel grows large, which would put the cursor in memory.
# Line tables change no instruction. With them, the emulator and a GPU's debugger name source lines.
macro(lockstep_amd_code_object name source arch)
  # The driver ignores -MF when it compiles for the device alone.
  lockstep_code_object(${name} ${source} ${lockstep_amd_compile} --offload-arch=${arch}
    -O2 -ffp-contract=off -fno-strict-aliasing
    -mllvm -structurizecfg-skip-uniform-regions
    -mllvm -disable-machine-licm
    -mllvm -amdgpu-inline-max-bb=0
    -gline-tables-only -gz -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=
    -Xclang -dependency-file -Xclang ${name}.d -Xclang -MT -Xclang ${name}
    -Wall -Wextra -Wno-missing-field-initializers $<$<BOOL:${LOCKSTEP_WERROR}>:-Werror>)
endmacro()
