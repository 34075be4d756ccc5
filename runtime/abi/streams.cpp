// The functions of lockstep/streams.h.
#include <lockstep/streams.h>

#include <unordered_map>

#include "backend/cpu/host_stream.hpp"
#include "backend/cpu/thread_blocks.hpp"
#include "base/forks.hpp"
#include "runtime/abi/boundary.hpp"

namespace lockstep::runtime {
namespace {

using backend::HostEvent;
using backend::HostStream;

/// The streams or the events that users hold. A handle is the object's address, as the CPU device
/// expects; looking it up turns a stale one into an error.
template <typename Object>
class Issued {
 public:
  static void* add(std::shared_ptr<Object> object) {
    void* const handle = object.get();
    const std::scoped_lock lock(state().mutex);
    state().entries[handle] = {std::move(object), fork_depth()};
    return handle;
  }

  static std::shared_ptr<Object> find(void* handle) {
    const std::scoped_lock lock(state().mutex);
    const Entry& entry = entry_of(handle);
    if (entry.made_at_depth != fork_depth()) {
      throw Misuse("the {} belongs to the process from which this one was forked", kNoun);
    }
    return entry.object;
  }

  static void remove(void* handle) {
    std::unique_lock lock(state().mutex);
    // A forked child lacks the threads that a destructor would wait for.
    if (entry_of(handle).made_at_depth != fork_depth()) return;
    const auto removed = state().entries.extract(handle);
    lock.unlock();
  }

 private:
  static constexpr const char* kNoun = std::is_same_v<Object, HostStream> ? "stream" : "event";

  struct Entry {
    std::shared_ptr<Object> object;
    int made_at_depth = 0;
  };
  struct State {
    std::mutex mutex;
    std::unordered_map<void*, Entry> entries;
  };

  static State& state() { return process_state<State>(); }

  static const Entry& entry_of(void* handle) {
    const auto found = state().entries.find(handle);
    if (found == state().entries.end()) {
      throw BadInput("the {} is null, destroyed, or from another library", kNoun);
    }
    return found->second;
  }
};

}  // namespace

#pragma GCC visibility push(default)  // GCC does not carry it over from the header into a namespace
extern "C" {

ncclResult_t lockstepStreamCreate(ncclStream_t* stream) {
  return guarded(__func__, [&] {
    ncclStream_t& result = required(stream, "stream");
    const auto engine = std::make_shared<backend::StreamEngine>();
    engine->run_launch = backend::run_thread_blocks;
    result = Issued<HostStream>::add(std::make_shared<HostStream>(engine, /*deferred=*/false));
  });
}

ncclResult_t lockstepStreamDestroy(ncclStream_t stream) {
  return guarded(__func__, [&] { Issued<HostStream>::remove(stream); });
}

ncclResult_t lockstepStreamSynchronize(ncclStream_t stream) {
  return guarded(__func__, [&] { Issued<HostStream>::find(stream)->finish(); });
}

ncclResult_t lockstepStreamWaitEvent(ncclStream_t stream, lockstepEvent_t event) {
  return guarded(__func__,
                 [&] { Issued<HostStream>::find(stream)->wait(Issued<HostEvent>::find(event)); });
}

ncclResult_t lockstepEventCreate(lockstepEvent_t* event) {
  return guarded(__func__, [&] {
    lockstepEvent_t& result = required(event, "event");
    result = static_cast<lockstepEvent_t>(Issued<HostEvent>::add(std::make_shared<HostEvent>()));
  });
}

ncclResult_t lockstepEventDestroy(lockstepEvent_t event) {
  return guarded(__func__, [&] { Issued<HostEvent>::remove(event); });
}

ncclResult_t lockstepEventRecord(lockstepEvent_t event, ncclStream_t stream) {
  return guarded(__func__,
                 [&] { Issued<HostStream>::find(stream)->record(Issued<HostEvent>::find(event)); });
}

ncclResult_t lockstepEventSynchronize(lockstepEvent_t event, int milliseconds) {
  bool happened = true;
  const ncclResult_t result = guarded(__func__, [&] {
    if (milliseconds < LOCKSTEP_NO_TIMEOUT) throw BadInput("a wait of {} ms", milliseconds);
    std::optional<std::chrono::milliseconds> limit;
    if (milliseconds != LOCKSTEP_NO_TIMEOUT) limit.emplace(milliseconds);
    happened = Issued<HostEvent>::find(event)->await(limit);
  });
  return happened ? result : ncclInProgress;
}

}  // extern "C"
#pragma GCC visibility pop
}  // namespace lockstep::runtime
