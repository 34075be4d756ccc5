#include "tests/runtime/checked_call.hpp"

#include "runtime/abi/boundary.hpp"

namespace lockstep::test {

CheckedCall::CheckedCall(ncclComm_t comm, const check::Case& which, backend::Stream stream,
                         std::byte* place)
    : communicator_(runtime::communicator_of(comm)),
      which_(which),
      stream_(stream),
      trial_(which.trial(communicator_->ranks(), communicator_->rank(), which.count)),
      image_(trial_.image_bytes().count),
      memory_{.device = place != nullptr ? place : image_.data()} {
  static const client::Library library = client::Library::ours();
  backend::Device& device = communicator_->device();
  if (place == nullptr && device.info().is_gpu()) {
    memory_ = device.allocate(trial_.image_bytes(), backend::MemoryKind::device);
  }
  refill(which.count);
  call_.emplace(library, comm, trial_.pattern().call, communicator_->ranks(), communicator_->rank(),
                client::LibraryCall::Operands{memory_.on_device<std::byte>(trial_.input_offset()),
                                              memory_.on_device<std::byte>(trial_.output_offset()),
                                              check::scalar_of(trial_.pattern()), stream});
}

void CheckedCall::refill(std::uint64_t seed) {
  trial_ = which_.trial(communicator_->ranks(), communicator_->rank(), seed,
                        communicator_->topology().capabilities().fp8_fnuz);
  trial_.fill(image_);
  if (memory_.device == image_.data()) return;
  communicator_->device().copy_now({memory_.device, image_.data(), trial_.image_bytes()});
}

ncclResult_t CheckedCall::outcome() const {
  if (const ncclResult_t result = issue(); result != ncclSuccess) return result;
  communicator_->device().synchronize(stream_);
  return runtime::guarded("the call", [&] { communicator_->check(); });
}

std::string CheckedCall::wrong() {
  backend::Device& device = communicator_->device();
  // The CPU's null stream must need no waiting.
  if (stream_ != nullptr || device.info().is_gpu()) device.synchronize(stream_);
  if (memory_.device != image_.data()) {
    device.copy_now({image_.data(), memory_.device, trial_.image_bytes()});
  }
  return trial_.check(image_).first;
}

void expect_right(ncclComm_t comm, const check::Case& which, std::byte* place) {
  CheckedCall call(comm, which, nullptr, place);
  ASSERT_OK(call.issue()) << ", in " << which.name();
  EXPECT_EQ(call.wrong(), "") << which.name();
}

void expect_all_right(ncclComm_t comm) {
  for (const Collective collective : every<Collective>()) expect_right(comm, {collective, 301});
}

}  // namespace lockstep::test
