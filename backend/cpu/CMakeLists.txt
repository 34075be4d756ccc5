# Static, so that liblockstep.so needs no Boost where it is loaded.
set(Boost_USE_STATIC_LIBS ON)
find_package(Boost REQUIRED CONFIG COMPONENTS context)

lockstep_library(cpu HOT PUBLIC lockstep_backend Threads::Threads PRIVATE Boost::context)
# Reductions must round as they do on a GPU, so a multiply and an add never fuse.
target_compile_options(lockstep_cpu PRIVATE -ffp-contract=off)
# Each instantiates the whole kernel, and most programs link only the first.
set_source_files_properties(thread_blocks.cpp wide_thread_blocks.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# A fiber's first function never returns. Instrumented, it would leave AddressSanitizer's marks on a
# stack that is used again, and a frame on ThreadSanitizer's call stack each time.
set_source_files_properties(fibers.cpp PROPERTIES
  COMPILE_OPTIONS -fno-sanitize=address,thread SKIP_UNITY_BUILD_INCLUSION ON)
