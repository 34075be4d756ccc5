lockstep_test(kernels_test CONCURRENT LIBRARIES lockstep_test_rig lockstep_hip)

target_compile_definitions(kernels_test PRIVATE
  OBJDUMP="${lockstep_llvm_objdump}" READELF="${lockstep_llvm_readelf}"
  CODE_OBJECT_FOLDER="${PROJECT_BINARY_DIR}/kernels")

# The benchmark, on one GPU of the double and with Lockstep as its own peer. No speed is asked for.
if(NOT LOCKSTEP_SANITIZE)
  add_test(NAME against_nccl COMMAND ${PROJECT_SOURCE_DIR}/benchmarks/kernels/against-nccl
    $<TARGET_FILE:lockstep_shared> --lockstep $<TARGET_FILE:lockstep_cli> --arch gfx942
    --ranks 2 --largest 1K -o against-nccl)
  set_tests_properties(against_nccl PROPERTIES
    PASS_REGULAR_EXPRESSION "With against-nccl/00-gfx942.toml.*alltoall, registered: worst size"
    ENVIRONMENT "LD_LIBRARY_PATH=$<TARGET_FILE_DIR:hip_double>;HIP_VISIBLE_DEVICES=0;NCCL_SOCKET_IFNAME==lo"
    TIMEOUT 600)
endif()
