#include "runtime/windows/registrations.hpp"

#include <utility>

#include "base/error.hpp"

namespace lockstep::runtime {

void* Registrations::add(std::byte* start, Bytes size, bool for_nics) {
  auto buffer =
      std::make_unique<Buffer>(Buffer{start, size, Lease(start), for_nics && remote_ != nullptr});
  if (buffer->on_nics) remote_->register_buffer(start, size);
  void* const handle = buffer.get();
  const std::scoped_lock lock(mutex_);
  buffers_[handle] = std::move(buffer);
  return handle;
}

void Registrations::remove(const void* handle) {
  const std::scoped_lock lock(mutex_);
  const auto entry = buffers_.extract(handle);
  if (!entry) throw BadInput("{} is not a registration of this communicator", handle);
  withdraw(*entry.mapped());
}

void Registrations::withdraw_freed() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [handle, buffer] : buffers_) {
    if (buffer->lease.has_ended()) withdraw(*buffer);
  }
}

void Registrations::withdraw(Buffer& buffer) {
  if (std::exchange(buffer.on_nics, false)) remote_->deregister_buffer(buffer.start, buffer.size);
}

}  // namespace lockstep::runtime
