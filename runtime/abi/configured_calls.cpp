// The collectives of NCCL 2.32 that take a config for one call. They run as the plain ones do.
#include "runtime/abi/boundary.hpp"
#include "runtime/abi/handle.hpp"

namespace lockstep::runtime {
namespace {

void apply_call_config(const ncclCollConfig_t& given, Communicator& communicator,
                       ncclStream_t stream) {
  if (given.magic != NCCL_API_MAGIC) {
    throw BadInput("the config was not initialised with NCCL_COLLCONFIG_INITIALIZER");
  }
  ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
  std::memcpy(&config, &given, std::min(given.size, sizeof config));
  if (config.minCTAs != NCCL_CONFIG_UNDEF_INT || config.maxCTAs != NCCL_CONFIG_UNDEF_INT ||
      (config.algSelection != nullptr && *config.algSelection != '\0')) {
    communicator.log().announce(
        LogLevel::warn,
        "minCTAs, maxCTAs and algSelection have no effect in the config of one call");
  }
  if (config.launchCompletionEvent == nullptr || !communicator.device().info().is_gpu()) return;
  // Just ahead of the launch, as NCCL records it under drivers that cannot do better.
  const backend::Event borrowed(backend::Event(),
                                static_cast<backend::OpaqueEvent*>(config.launchCompletionEvent));
  communicator.device().record(borrowed, static_cast<backend::Stream>(stream));
}

template <typename PlainCall>
ncclResult_t with_config(const char* function, ncclComm_t comm, ncclStream_t stream,
                         const ncclCollConfig_t* config, PlainCall call) {
  ncclResult_t added = ncclSuccess;
  const ncclResult_t ended = grouped(function, [&](Group& /*group*/) {
    if (config != nullptr) apply_call_config(*config, *communicator_of(comm), stream);
    added = call();
  });
  return added != ncclSuccess ? added : ended;
}

}  // namespace

#pragma GCC visibility push(default)  // GCC does not carry it over from nccl.h into a namespace
extern "C" {

ncclResult_t ncclAllReduceConfig(const void* sendbuff, void* recvbuff, size_t count,
                                 ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                                 ncclStream_t stream, const ncclCollConfig_t* config) {
  return with_config(__func__, comm, stream, config, [&] {
    return ncclAllReduce(sendbuff, recvbuff, count, datatype, op, comm, stream);
  });
}

ncclResult_t ncclAllGatherConfig(const void* sendbuff, void* recvbuff, size_t count,
                                 ncclDataType_t datatype, ncclComm_t comm, ncclStream_t stream,
                                 const ncclCollConfig_t* config) {
  return with_config(__func__, comm, stream, config, [&] {
    return ncclAllGather(sendbuff, recvbuff, count, datatype, comm, stream);
  });
}

ncclResult_t ncclReduceScatterConfig(const void* sendbuff, void* recvbuff, size_t count,
                                     ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                                     ncclStream_t stream, const ncclCollConfig_t* config) {
  return with_config(__func__, comm, stream, config, [&] {
    return ncclReduceScatter(sendbuff, recvbuff, count, datatype, op, comm, stream);
  });
}

ncclResult_t ncclBroadcastConfig(const void* sendbuff, void* recvbuff, size_t count,
                                 ncclDataType_t datatype, int root, ncclComm_t comm,
                                 ncclStream_t stream, const ncclCollConfig_t* config) {
  return with_config(__func__, comm, stream, config, [&] {
    return ncclBroadcast(sendbuff, recvbuff, count, datatype, root, comm, stream);
  });
}

ncclResult_t ncclReduceConfig(const void* sendbuff, void* recvbuff, size_t count,
                              ncclDataType_t datatype, ncclRedOp_t op, int root, ncclComm_t comm,
                              ncclStream_t stream, const ncclCollConfig_t* config) {
  return with_config(__func__, comm, stream, config, [&] {
    return ncclReduce(sendbuff, recvbuff, count, datatype, op, root, comm, stream);
  });
}

ncclResult_t ncclGatherConfig(const void* sendbuff, void* recvbuff, size_t count,
                              ncclDataType_t datatype, int root, ncclComm_t comm,
                              ncclStream_t stream, const ncclCollConfig_t* config) {
  return with_config(__func__, comm, stream, config, [&] {
    return ncclGather(sendbuff, recvbuff, count, datatype, root, comm, stream);
  });
}

ncclResult_t ncclScatterConfig(const void* sendbuff, void* recvbuff, size_t count,
                               ncclDataType_t datatype, int root, ncclComm_t comm,
                               ncclStream_t stream, const ncclCollConfig_t* config) {
  return with_config(__func__, comm, stream, config, [&] {
    return ncclScatter(sendbuff, recvbuff, count, datatype, root, comm, stream);
  });
}

ncclResult_t ncclAlltoAllConfig(const void* sendbuff, void* recvbuff, size_t count,
                                ncclDataType_t datatype, ncclComm_t comm, ncclStream_t stream,
                                const ncclCollConfig_t* config) {
  return with_config(__func__, comm, stream, config, [&] {
    return ncclAlltoAll(sendbuff, recvbuff, count, datatype, comm, stream);
  });
}

}  // extern "C"
#pragma GCC visibility pop
}  // namespace lockstep::runtime
