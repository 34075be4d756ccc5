// Runs the rounds of model/algorithms/one_sided.hpp on a stream: copies on the engines, the rest of
// a round as a launch of one wave, and what is proxied through the one-sided proxy.
#pragma once

#include "model/algorithms/one_sided.hpp"
#include "runtime/one_sided/one_sided_proxy.hpp"
#include "runtime/one_sided/request.hpp"
#include "runtime/windows/windows.hpp"

namespace lockstep::runtime {

/// One thread at a time may use it. Its work must be ordered with the communicator's launches.
class OneSided {
 public:
  /// A put's addresses, or those of a call by the copy engines as one peer sees them.
  struct Ends {
    const std::byte* source = nullptr;
    std::byte* target = nullptr;
  };

  /// Some calls, planned and connected.
  struct Prepared {
    std::vector<Ends> ends;  ///< by call
    std::vector<one_sided::Round> rounds;
    std::vector<std::uint64_t> batches;  ///< by round
    bool captured = false;
  };

  /// Collective. A barrier must follow.
  OneSided(const OneSidedProxy::Surroundings& surroundings, const Windows& windows);

  /// Collective: no rank may put to the window before all have added it.
  void add_window(const SymmetricWindow& window);
  void remove_window(const SymmetricWindow& window) { proxy_.remove_window(window.number); }

  /// Throws BadInput if a put's window is dead, or either of its ranges leaves a window.
  void check(const OneSidedRequest& request) const { locate(request); }
  /// Checks the calls again. Throws Failure if a peer cannot be reached.
  Prepared prepare(std::span<const OneSidedRequest> requests, bool captured);
  void launch(const Prepared& prepared, backend::Stream stream);

  /// For a plan whose loops are all Loop::on_engines.
  void copy(const Plan& plan, const Call& call, const kernels::Binding& buffers,
            backend::Stream stream, bool captured);

 private:
  struct Located {
    WindowSpot source;
    const SymmetricWindow* target = nullptr;
  };

  /// With no windows for a call that moves no bytes.
  Located locate(const OneSidedRequest& request) const;
  template <typename EndsOf>
  void launch_copies(const one_sided::Round& round, EndsOf ends_of, backend::Stream stream,
                     bool captured);
  void launch_signals(const one_sided::Round& round, std::uint64_t batch, backend::Stream stream);

  OneSidedProxy::Surroundings around_;
  const Windows& windows_;
  Accounts accounts_;
  OneSidedProxy proxy_;
};

}  // namespace lockstep::runtime
