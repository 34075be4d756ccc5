// The nccl functions that move data, and the groups and operators that go with them.
#include "runtime/abi/boundary.hpp"
#include "runtime/abi/handle.hpp"

namespace lockstep::runtime {
namespace {

/// The arguments that every call has.
struct Arguments {
  const char* function;
  Collective collective;
  const void* input;
  void* output;
  const ncclDataType_t& type;
  ncclComm_t comm;
  ncclStream_t stream;
  std::optional<const void*> bias;
};

/// `complete(call, binding, handle, ranks)` fills in what is particular to the function.
template <typename Complete>
ncclResult_t submit(const Arguments& arguments, Complete complete) {
  return grouped(arguments.function, [&](Group& group) {
    const std::shared_ptr<Handle> handle = handle_of(arguments.comm);
    const std::shared_ptr<Communicator>& communicator = handle->settled();
    const Rank rank = communicator->rank();
    const int ranks = communicator->ranks();

    // Copying a call with no messages over this one keeps the room for them.
    thread_local Call call;
    const Call blank{.collective = arguments.collective, .type = data_type_of(arguments.type)};
    call = blank;
    kernels::Binding binding{.input = static_cast<const std::byte*>(arguments.input),
                             .output = static_cast<std::byte*>(arguments.output)};
    complete(call, binding, *handle, ranks);

    // RCCL and NCCL drop a call with a count of 0, so other ranks need not make it.
    if (call.count == 0 && !is_point_to_point(call.collective)) return communicator->check();

    if (input_bytes(call, ranks, rank) > 0_B) required(binding.input, "the send buffer");
    if (output_bytes(call, ranks, rank) > 0_B) required(binding.output, "the receive buffer");
    if (arguments.bias)
      binding.bias = &required(static_cast<const std::byte*>(*arguments.bias), "the bias");
    group.batch_of(communicator).add(call, binding, static_cast<backend::Stream>(arguments.stream));
  });
}

const PremultipliedSum& user_operator(const Handle& handle, int op) {
  const auto found = handle.operators.find(op);
  if (found == handle.operators.end())
    throw BadInput("{} is not an operator of this communicator", op);
  return found->second;
}

ncclResult_t submit_collective(const Arguments& arguments, std::size_t count,
                               const ncclRedOp_t& op = ncclSum, int root = 0) {
  return submit(arguments,
                [&](Call& call, kernels::Binding& binding, const Handle& handle, int ranks) {
                  call.count = checked_bytes(count, call.type) / size_of(call.type);
                  call.root = rank_among(ranks, root, "root");
                  const auto code = std::bit_cast<int>(op);
                  if (code >= 0 && code < ncclNumOps) {
                    call.op = static_cast<Operator>(code);
                    return;
                  }
                  const PremultipliedSum& sum = user_operator(handle, code);
                  if (sum.type != call.type)
                    throw BadInput("the operator is for {}, not {}", sum.type, call.type);
                  call.op = Operator::premulsum;
                  binding.scalar = sum.scalar;
                  binding.scalar_is_address = sum.scalar_is_address;
                });
}

ncclResult_t submit_message(const Arguments& arguments, std::vector<Message> Call::* direction,
                            std::size_t count, int peer) {
  return submit(arguments, [&](Call& call, kernels::Binding&, const Handle&, int ranks) {
    (call.*direction)
        .push_back(
            {.peer = rank_among(ranks, peer, "peer"), .bytes = checked_bytes(count, call.type)});
  });
}

void add_messages(std::vector<Message>& messages, DataType type, int ranks, const size_t* counts,
                  const size_t* displacements) {
  if (counts == nullptr || displacements == nullptr)
    throw BadInput("counts or displacements are null");
  for (int peer = 0; peer < ranks; ++peer) {
    if (counts[peer] == 0) continue;
    messages.push_back(
        {Rank{peer}, checked_bytes(displacements[peer], type), checked_bytes(counts[peer], type)});
  }
}

}  // namespace

#pragma GCC visibility push(default)  // GCC does not carry it over from nccl.h into a namespace
extern "C" {

ncclResult_t ncclGroupStart() {
  return guarded(__func__, [] { Group::of_this_thread().start(); });
}

ncclResult_t ncclGroupEnd() {
  return guarded(__func__, [] { Group::of_this_thread().end(); });
}

ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t* simInfo) {
  return guarded(__func__, [&] {
    const Time time = Group::of_this_thread().estimate();
    required(simInfo, "simInfo").estimatedTime = static_cast<float>(time.count());
  });
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* scalar, ncclDataType_t datatype,
                                      ncclScalarResidence_t residence, ncclComm_t comm) {
  return guarded(__func__, [&] {
    // Numbered across the process, so that one communicator never takes another's for its own.
    static std::atomic<unsigned> made = 0;
    const std::shared_ptr<Handle> handle = handle_of(comm);
    const std::byte& factor = required(static_cast<const std::byte*>(scalar), "scalar");
    const auto where = std::bit_cast<int>(residence);
    PremultipliedSum sum{.type = data_type_of(datatype),
                         .scalar_is_address = where == ncclScalarDevice};
    if (sum.scalar_is_address) {
      sum.scalar = reinterpret_cast<std::uint64_t>(scalar);
    } else if (where == ncclScalarHostImmediate) {
      std::memcpy(&sum.scalar, &factor, size_of(sum.type).count);
    } else {
      throw BadInput("{} is not a scalar residence", where);
    }
    const int code = static_cast<int>(ncclNumOps + made++ % (INT_MAX - ncclNumOps));
    required(op, "op") = static_cast<ncclRedOp_t>(code);
    handle->operators[code] = sum;
  });
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm) {
  return guarded(__func__, [&] {
    const std::shared_ptr<Handle> handle = handle_of(comm);
    user_operator(*handle, std::bit_cast<int>(op));
    handle->operators.erase(op);
  });
}

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           ncclStream_t stream) {
  return submit_collective(
      {__func__, Collective::allreduce, sendbuff, recvbuff, datatype, comm, stream}, count, op);
}

ncclResult_t ncclAllReduceWithBias(const void* sendbuff, void* recvbuff, size_t count,
                                   ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                                   ncclStream_t stream, const void* acc) {
  return submit_collective(
      {__func__, Collective::allreduce, sendbuff, recvbuff, datatype, comm, stream, acc}, count,
      op);
}

ncclResult_t ncclAllGather(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, ncclComm_t comm, ncclStream_t stream) {
  return submit_collective(
      {__func__, Collective::allgather, sendbuff, recvbuff, datatype, comm, stream}, count);
}

ncclResult_t ncclReduceScatter(const void* sendbuff, void* recvbuff, size_t count,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               ncclStream_t stream) {
  return submit_collective(
      {__func__, Collective::reducescatter, sendbuff, recvbuff, datatype, comm, stream}, count, op);
}

ncclResult_t ncclBroadcast(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm,
                           ncclStream_t stream) {
  return submit_collective(
      {__func__, Collective::broadcast, sendbuff, recvbuff, datatype, comm, stream}, count, ncclSum,
      root);
}

ncclResult_t ncclBcast(void* buff, size_t count, ncclDataType_t datatype, int root, ncclComm_t comm,
                       ncclStream_t stream) {
  return submit_collective({__func__, Collective::broadcast, buff, buff, datatype, comm, stream},
                           count, ncclSum, root);
}

ncclResult_t ncclReduce(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t op, int root, ncclComm_t comm, ncclStream_t stream) {
  return submit_collective(
      {__func__, Collective::reduce, sendbuff, recvbuff, datatype, comm, stream}, count, op, root);
}

ncclResult_t ncclGather(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                        int root, ncclComm_t comm, ncclStream_t stream) {
  return submit_collective(
      {__func__, Collective::gather, sendbuff, recvbuff, datatype, comm, stream}, count, ncclSum,
      root);
}

ncclResult_t ncclScatter(const void* sendbuff, void* recvbuff, size_t count,
                         ncclDataType_t datatype, int root, ncclComm_t comm, ncclStream_t stream) {
  return submit_collective(
      {__func__, Collective::scatter, sendbuff, recvbuff, datatype, comm, stream}, count, ncclSum,
      root);
}

ncclResult_t ncclAlltoAll(const void* sendbuff, void* recvbuff, size_t count,
                          ncclDataType_t datatype, ncclComm_t comm, ncclStream_t stream) {
  return submit_collective(
      {__func__, Collective::alltoall, sendbuff, recvbuff, datatype, comm, stream}, count);
}

ncclResult_t ncclAlltoAllv(const void* sendbuff, const size_t sendcounts[], const size_t sdispls[],
                           void* recvbuff, const size_t recvcounts[], const size_t rdispls[],
                           ncclDataType_t datatype, ncclComm_t comm, ncclStream_t stream) {
  return submit({__func__, Collective::alltoallv, sendbuff, recvbuff, datatype, comm, stream},
                [&](Call& call, kernels::Binding&, const Handle&, int ranks) {
                  add_messages(call.sends, call.type, ranks, sendcounts, sdispls);
                  add_messages(call.receives, call.type, ranks, recvcounts, rdispls);
                });
}

[[gnu::alias("ncclAlltoAll")]] decltype(ncclAlltoAll) ncclAllToAll;
[[gnu::alias("ncclAlltoAllv")]] decltype(ncclAlltoAllv) ncclAllToAllv;

ncclResult_t ncclSend(const void* sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, ncclStream_t stream) {
  return submit_message({__func__, Collective::sendrecv, sendbuff, nullptr, datatype, comm, stream},
                        &Call::sends, count, peer);
}

ncclResult_t ncclRecv(void* recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, ncclStream_t stream) {
  return submit_message({__func__, Collective::sendrecv, nullptr, recvbuff, datatype, comm, stream},
                        &Call::receives, count, peer);
}

}  // extern "C"
#pragma GCC visibility pop
}  // namespace lockstep::runtime
