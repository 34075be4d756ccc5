#include "bench/puts.hpp"

namespace lockstep::bench {

PutExchange::PutExchange(const client::Library& library, runtime::Mesh& mesh,
                         const check::Trial& trial, const Operands& operands)
    : library_(library), operands_(operands) {
  if (library.put_signal == nullptr || library.wait_signal == nullptr) {
    throw BadInput("putsignal: the library has no ncclPutSignal");
  }
  const Call& call = trial.pattern().call;
  std::vector<Bytes> landings(mesh.ranks());  // by sender
  for (const Message& receive : call.receives) {
    landings[index(receive.peer)] = trial.output_offset() + receive.offset;
    waits_.push_back({.opCnt = 1, .peer = index(receive.peer)});
  }
  const std::vector<runtime::Packet> all = mesh.all_gather("placing puts", runtime::pack(landings));
  for (const Message& send : call.sends) {
    puts_.push_back(
        {operands.image + (trial.input_offset() + send.offset).count, send.bytes, send.peer,
         runtime::unpack<std::vector<Bytes>>(all[index(send.peer)])[index(mesh.rank())]});
  }
}

void PutExchange::operator()() {
  const auto& [comm, window, image, stream] = operands_;
  // A call that is refused makes the group's end fail.
  library_.check(library_.group_start());
  for (const Put& put : puts_) {
    library_.put_signal(put.source, put.bytes.count, ncclUint8, index(put.peer), window,
                        put.offset.count, 0, 0, 0, comm, stream);
  }
  library_.wait_signal(static_cast<int>(waits_.size()), waits_.data(), comm, stream);
  library_.check(library_.group_end());
}

}  // namespace lockstep::bench
