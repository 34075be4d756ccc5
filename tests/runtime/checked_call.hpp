// A call through the C ABI, with buffers of its own whose every byte can be checked.
#pragma once

#include <gmock/gmock.h>

#include "api/client/library.hpp"
#include "backend/check/cases.hpp"
#include "runtime/abi/handle.hpp"
#include "tests/runtime/processes.hpp"

namespace lockstep::test {

class CheckedCall {
 public:
  /// `place` is device memory to use, such as a window, instead of its own.
  CheckedCall(ncclComm_t comm, const check::Case& which, backend::Stream stream = nullptr,
              std::byte* place = nullptr);

  /// Writes new inputs, and poisons the output. All ranks give the same seed.
  void refill(std::uint64_t seed);
  ncclResult_t issue() const { return call_->issue(); }
  /// Issues it and waits for the stream, so that a GPU gives the same result as the CPU.
  ncclResult_t outcome() const;
  /// Waits for the stream. Empty if every byte is right.
  std::string wrong();

 private:
  std::shared_ptr<runtime::Communicator> communicator_;
  check::Case which_;
  backend::Stream stream_;
  check::Trial trial_;
  std::vector<std::byte> image_;
  backend::Memory memory_;
  std::optional<client::LibraryCall> call_;
};

void expect_right(ncclComm_t comm, const check::Case& which = {.count = 1000},
                  std::byte* place = nullptr);

/// One small call of each collective.
void expect_all_right(ncclComm_t comm);

}  // namespace lockstep::test
