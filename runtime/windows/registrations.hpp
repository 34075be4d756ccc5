// The buffers that a communicator has given to its NICs, for ncclCommRegister and for windows.
#pragma once

#include <mutex>
#include <unordered_map>

#include "runtime/common/remote_fifos.hpp"
#include "runtime/windows/user_memory.hpp"

namespace lockstep::runtime {

/// Any thread may call any member. None waits for running calls: PyTorch deregisters its buffers
/// before it aborts them.
class Registrations {
 public:
  /// `remote` is null for a job on one host.
  explicit Registrations(RemoteFifos* remote) : remote_(remote) {}

  /// The result stands for the registration. Without `for_nics` it is only a handle.
  void* add(std::byte* start, Bytes size, bool for_nics);
  /// Throws BadInput unless `handle` is one that `add` gave.
  void remove(const void* handle);
  /// Takes from the NICs what ncclMemFree has freed. The handles stay valid.
  void withdraw_freed();

 private:
  struct Buffer {
    std::byte* start;
    Bytes size;
    Lease lease;
    bool on_nics;
  };

  void withdraw(Buffer& buffer);

  RemoteFifos* remote_;
  std::mutex mutex_;
  std::unordered_map<const void*, std::unique_ptr<Buffer>> buffers_;  ///< by handle
};

}  // namespace lockstep::runtime
