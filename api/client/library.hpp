// A collective library as a table of its C functions: Lockstep's own, or any RCCL or NCCL build's.
#pragma once

#include <lockstep/nccl.h>

#include <string>

#include "model/plan/call.hpp"

namespace lockstep::client {

struct Library {
  static Library ours();
  /// Throws BadInput if the file cannot be loaded, or lacks a function that all versions have.
  static Library load(const std::string& path);

  /// Throws BadInput for an invalid argument, and Failure for any other error.
  void check(ncclResult_t result) const;

  decltype(&ncclGetErrorString) error_string = nullptr;
  decltype(&ncclGetUniqueId) get_unique_id = nullptr;
  decltype(&ncclCommInitRank) init_rank = nullptr;
  decltype(&ncclCommDestroy) destroy = nullptr;
  decltype(&ncclCommAbort) abort = nullptr;
  decltype(&ncclCommGetAsyncError) async_error = nullptr;
  decltype(&ncclGroupStart) group_start = nullptr;
  decltype(&ncclGroupEnd) group_end = nullptr;
  decltype(&ncclAllReduce) all_reduce = nullptr;
  decltype(&ncclAllGather) all_gather = nullptr;
  decltype(&ncclReduceScatter) reduce_scatter = nullptr;
  decltype(&ncclBroadcast) broadcast = nullptr;
  decltype(&ncclReduce) reduce = nullptr;
  decltype(&ncclSend) send = nullptr;
  decltype(&ncclRecv) receive = nullptr;
  decltype(&ncclRedOpCreatePreMulSum) create_operator = nullptr;
  decltype(&ncclRedOpDestroy) destroy_operator = nullptr;

  // Null in a library that lacks them.
  decltype(&ncclGetLastError) last_error = nullptr;
  decltype(&ncclAlltoAll) all_to_all = nullptr;
  decltype(&ncclAlltoAllv) all_to_all_v = nullptr;
  decltype(&ncclGather) gather = nullptr;
  decltype(&ncclScatter) scatter = nullptr;
  decltype(&ncclMemAlloc) allocate = nullptr;
  decltype(&ncclMemFree) free = nullptr;
  decltype(&ncclCommWindowRegister) register_window = nullptr;
  decltype(&ncclPutSignal) put_signal = nullptr;
  decltype(&ncclWaitSignal) wait_signal = nullptr;
};

/// One rank's call, ready to be made any number of times. A collective that the library lacks is
/// made of sends and receives, as nccl-tests makes it.
class LibraryCall {
 public:
  struct Operands {
    const std::byte* input = nullptr;
    std::byte* output = nullptr;
    std::uint64_t scalar = 0;  ///< of a pre-multiplied sum
    ncclStream_t stream = nullptr;
  };

  LibraryCall(const Library& library, ncclComm_t comm, Call call, int ranks, Rank rank,
              const Operands& operands);
  LibraryCall(const LibraryCall&) = delete;
  LibraryCall& operator=(const LibraryCall&) = delete;
  ~LibraryCall();

  ncclResult_t issue() const;
  void operator()() const { library_.check(issue()); }

 private:
  struct Blocks {
    std::vector<std::size_t> counts;
    std::vector<std::size_t> displacements;
  };

  ncclResult_t exchange_messages() const;

  const Library& library_;
  ncclComm_t comm_;
  Call call_;  ///< with messages, if it can be made of them
  Operands operands_;
  ncclDataType_t type_;
  ncclRedOp_t op_;
  Blocks sent_;
  Blocks received_;
};

}  // namespace lockstep::client
