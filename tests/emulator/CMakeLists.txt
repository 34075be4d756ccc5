lockstep_library(emulator PUBLIC lockstep_base Threads::Threads)
target_compile_definitions(lockstep_emulator PRIVATE
  LLVM_OBJDUMP="${lockstep_llvm_objdump}" LLVM_SYMBOLIZER="${lockstep_llvm_symbolizer}")
# Each instruction is a loop over 64 lanes. A build with no kernels to run need not wait for that.
target_compile_options(lockstep_emulator PRIVATE
  -ffp-contract=off $<IF:$<BOOL:${lockstep_amd_archs}>,-O2,-O0>)
