#include "api/client/library.hpp"

#include <dlfcn.h>

#include "model/names.hpp"

namespace lockstep::client {
namespace {

/// Calls `visit(member, our function, its name, needed)` for each function of the table.
template <typename Visit>
Library table_of(Visit visit) {
  Library table;
#define LOCKSTEP_ENTRY(member, function, needed) visit(table.member, &(function), #function, needed)
  LOCKSTEP_ENTRY(error_string, ncclGetErrorString, true);
  LOCKSTEP_ENTRY(get_unique_id, ncclGetUniqueId, true);
  LOCKSTEP_ENTRY(init_rank, ncclCommInitRank, true);
  LOCKSTEP_ENTRY(destroy, ncclCommDestroy, true);
  LOCKSTEP_ENTRY(abort, ncclCommAbort, true);
  LOCKSTEP_ENTRY(async_error, ncclCommGetAsyncError, true);
  LOCKSTEP_ENTRY(group_start, ncclGroupStart, true);
  LOCKSTEP_ENTRY(group_end, ncclGroupEnd, true);
  LOCKSTEP_ENTRY(all_reduce, ncclAllReduce, true);
  LOCKSTEP_ENTRY(all_gather, ncclAllGather, true);
  LOCKSTEP_ENTRY(reduce_scatter, ncclReduceScatter, true);
  LOCKSTEP_ENTRY(broadcast, ncclBroadcast, true);
  LOCKSTEP_ENTRY(reduce, ncclReduce, true);
  LOCKSTEP_ENTRY(send, ncclSend, true);
  LOCKSTEP_ENTRY(receive, ncclRecv, true);
  LOCKSTEP_ENTRY(create_operator, ncclRedOpCreatePreMulSum, true);
  LOCKSTEP_ENTRY(destroy_operator, ncclRedOpDestroy, true);
  LOCKSTEP_ENTRY(last_error, ncclGetLastError, false);
  LOCKSTEP_ENTRY(all_to_all, ncclAlltoAll, false);
  LOCKSTEP_ENTRY(all_to_all, ncclAllToAll, false);
  LOCKSTEP_ENTRY(all_to_all_v, ncclAlltoAllv, false);
  LOCKSTEP_ENTRY(all_to_all_v, ncclAllToAllv, false);
  LOCKSTEP_ENTRY(gather, ncclGather, false);
  LOCKSTEP_ENTRY(scatter, ncclScatter, false);
  LOCKSTEP_ENTRY(allocate, ncclMemAlloc, false);
  LOCKSTEP_ENTRY(free, ncclMemFree, false);
  LOCKSTEP_ENTRY(register_window, ncclCommWindowRegister, false);
  LOCKSTEP_ENTRY(put_signal, ncclPutSignal, false);
  LOCKSTEP_ENTRY(wait_signal, ncclWaitSignal, false);
#undef LOCKSTEP_ENTRY
  return table;
}

/// Gives an all-to-all, a gather or a scatter the messages that it amounts to.
Call with_messages(Call call, int ranks, Rank rank) {
  const bool gathers = call.collective == Collective::gather;
  const bool scatters = call.collective == Collective::scatter;
  if (!gathers && !scatters && call.collective != Collective::alltoall) return call;
  const Bytes block = size_of(call.type) * call.count;
  const auto flows = [&](Rank from, Rank to) {
    return (!gathers || to == call.root) && (!scatters || from == call.root);
  };
  for (int i = 0; i < ranks; ++i) {
    const Rank peer{i};
    if (flows(rank, peer)) call.sends.push_back({peer, gathers ? 0_B : block * i, block});
    if (flows(peer, rank)) call.receives.push_back({peer, scatters ? 0_B : block * i, block});
  }
  return call;
}

}  // namespace

Library Library::ours() {
  return table_of([](auto& member, auto function, const char*, bool) { member = function; });
}

Library Library::load(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw BadInput("cannot load --library: {}", dlerror());
  return table_of([&](auto& member, auto function, const char* name, bool needed) {
    if (member == nullptr) member = reinterpret_cast<decltype(function)>(dlsym(library, name));
    if (member == nullptr && needed) throw BadInput("{} has no {}", path, name);
  });
}

void Library::check(ncclResult_t result) const {
  if (result == ncclSuccess) return;
  std::string message = last_error != nullptr ? last_error(nullptr) : "";
  if (message.empty()) message = error_string(result);
  if (result == ncclInvalidArgument) throw BadInput("{}", message);
  throw Failure("{}", message);
}

LibraryCall::LibraryCall(const Library& library, ncclComm_t comm, Call call, int ranks, Rank rank,
                         const Operands& operands)
    : library_(library),
      comm_(comm),
      call_(with_messages(std::move(call), ranks, rank)),
      operands_(operands),
      type_(static_cast<ncclDataType_t>(call_.type)),
      op_(static_cast<ncclRedOp_t>(call_.op)) {
  const auto blocks_of = [&](const std::vector<Message>& messages) {
    Blocks blocks{std::vector<std::size_t>(ranks), std::vector<std::size_t>(ranks)};
    for (const Message& message : messages) {
      blocks.counts[index(message.peer)] = message.bytes / size_of(call_.type);
      blocks.displacements[index(message.peer)] = message.offset / size_of(call_.type);
    }
    return blocks;
  };
  sent_ = blocks_of(call_.sends);
  received_ = blocks_of(call_.receives);
  if (call_.op == Operator::premulsum) {
    library.check(
        library.create_operator(&op_, &operands_.scalar, type_, ncclScalarHostImmediate, comm));
  }
}

LibraryCall::~LibraryCall() {
  if (call_.op == Operator::premulsum) library_.destroy_operator(op_, comm_);
}

ncclResult_t LibraryCall::issue() const {
  const auto& [in, out, scalar, stream] = operands_;
  const std::size_t count = call_.count;
  const int root = index(call_.root);
  switch (call_.collective) {
    case Collective::allreduce:
      return library_.all_reduce(in, out, count, type_, op_, comm_, stream);
    case Collective::allgather: return library_.all_gather(in, out, count, type_, comm_, stream);
    case Collective::reducescatter:
      return library_.reduce_scatter(in, out, count, type_, op_, comm_, stream);
    case Collective::broadcast:
      return library_.broadcast(in, out, count, type_, root, comm_, stream);
    case Collective::reduce:
      return library_.reduce(in, out, count, type_, op_, root, comm_, stream);
    case Collective::gather:
      if (library_.gather == nullptr) break;
      return library_.gather(in, out, count, type_, root, comm_, stream);
    case Collective::scatter:
      if (library_.scatter == nullptr) break;
      return library_.scatter(in, out, count, type_, root, comm_, stream);
    case Collective::alltoall:
      if (library_.all_to_all == nullptr) break;
      return library_.all_to_all(in, out, count, type_, comm_, stream);
    case Collective::alltoallv:
      if (library_.all_to_all_v == nullptr) break;
      return library_.all_to_all_v(in, sent_.counts.data(), sent_.displacements.data(), out,
                                   received_.counts.data(), received_.displacements.data(), type_,
                                   comm_, stream);
    default: break;
  }
  return exchange_messages();
}

/// The group's end reports what went wrong in any of its calls.
ncclResult_t LibraryCall::exchange_messages() const {
  const Bytes element = size_of(call_.type);
  library_.group_start();
  for (const Message& message : call_.sends) {
    library_.send(operands_.input + message.offset.count, message.bytes / element, type_,
                  index(message.peer), comm_, operands_.stream);
  }
  for (const Message& message : call_.receives) {
    library_.receive(operands_.output + message.offset.count, message.bytes / element, type_,
                     index(message.peer), comm_, operands_.stream);
  }
  return library_.group_end();
}

}  // namespace lockstep::client
