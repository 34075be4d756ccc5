// The calls that one group makes on one communicator.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "backend/device.hpp"
#include "model/plan/call.hpp"
#include "runtime/one_sided/request.hpp"

namespace lockstep::runtime {

/// It keeps its memory when cleared, so that filling it again allocates nothing.
class Batch {
 public:
  /// `buffers` needs only its addresses and its scalar.
  void add(const Call& call, const kernels::Binding& buffers, backend::Stream stream) {
    if (bindings_.size() == calls_.size()) calls_.emplace_back();
    calls_[bindings_.size()] = call;
    bindings_.push_back(buffers);
    use(stream);
  }
  void add(const OneSidedRequest& request, backend::Stream stream) {
    one_sided_.push_back(request);
    use(stream);
  }

  void clear() {
    bindings_.clear();
    one_sided_.clear();
    streams_.clear();
  }

  std::span<Call> calls() { return std::span(calls_).first(bindings_.size()); }
  std::span<kernels::Binding> bindings() { return bindings_; }
  std::span<const OneSidedRequest> one_sided() const { return one_sided_; }
  /// Without repeats.
  std::span<const backend::Stream> streams() const { return streams_; }

 private:
  void use(backend::Stream stream) {
    if (std::ranges::count(streams_, stream) == 0) streams_.push_back(stream);
  }

  std::vector<Call> calls_;
  std::vector<kernels::Binding> bindings_;
  std::vector<OneSidedRequest> one_sided_;
  std::vector<backend::Stream> streams_;
};

}  // namespace lockstep::runtime
