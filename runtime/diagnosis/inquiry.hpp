// What ranks ask and tell each other about their calls, away from the data path.
#pragma once

#include "runtime/bootstrap/mesh.hpp"
#include "runtime/diagnosis/kernel_monitor.hpp"
#include "runtime/diagnosis/verdict.hpp"

namespace lockstep::runtime {

/// Answers peers for as long as it lives. Any thread may call any member.
class Inquiry {
 public:
  using Testimonies = std::map<Rank, Testimony>;

  /// `on_verdict` runs when the verdict is first set, on the thread that sets it.
  Inquiry(Mesh& mesh, const KernelMonitor& monitor, const CallLog& log,
          std::function<void(const Verdict&)> on_verdict);
  Inquiry(const Inquiry&) = delete;
  Inquiry& operator=(const Inquiry&) = delete;
  ~Inquiry();

  /// The first one stands, whether it was reached here or heard from a peer.
  void set_verdict(const Verdict& verdict);
  std::optional<Verdict> verdict() const;
  /// Tells the ranks 1, 2, 4... ahead, who do likewise: a few dead ones cannot stop the news.
  void spread_verdict(const WaitLimit& wait_limit);

  /// What each of `peers` says about `calls`. For one that has left, that is its farewell.
  Testimonies ask(const std::set<Rank>& peers, const std::vector<CallRecord>& calls,
                  const WaitLimit& wait_limit);
  /// A verdict that one of the testimonies holds, or a call that it shows to differ.
  std::optional<Verdict> examine(const std::vector<CallRecord>& calls,
                                 const Testimonies& testimonies) const;

  /// Leaves this rank's last testimony with the peers that it has dealt with.
  void say_farewell(Testimony::Presence how, const WaitLimit& wait_limit);

  RankNamer namer() const {
    return [this](Rank rank) { return mesh_.describe(rank); };
  }

 private:
  Testimony testify(std::vector<CallRecord> calls) const;

  Mesh& mesh_;
  const KernelMonitor& monitor_;
  const CallLog& log_;
  std::function<void(const Verdict&)> on_verdict_;
  mutable std::mutex mutex_;
  std::optional<Verdict> verdict_;
  Testimonies farewells_;
};

}  // namespace lockstep::runtime
