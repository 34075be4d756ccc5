lockstep_library(cpu HOT PUBLIC lockstep_backend Threads::Threads)
# Reductions must round as they do on a GPU, so a multiply and an add never fuse.
target_compile_options(lockstep_cpu PRIVATE -ffp-contract=off)
# Each instantiates the whole kernel, and most programs link only the first.
set_source_files_properties(thread_blocks.cpp wide_thread_blocks.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
