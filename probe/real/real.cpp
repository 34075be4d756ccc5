#include "probe/real.hpp"

#include <unistd.h>

#include <algorithm>
#include <future>
#include <map>
#include <set>
#include <thread>

#include "base/hash.hpp"
#include "probe/real/task.hpp"
#include "probe/syntax.hpp"
#include "runtime/bootstrap/launcher.hpp"
#include "runtime/discovery/job.hpp"

namespace lockstep::probe {
namespace {

constexpr std::chrono::microseconds kIdlePause{50};

std::unique_ptr<runtime::Mesh> join_nodes(const tuner::Settings& settings) {
  runtime::MeshOptions options = runtime::mesh_options(settings);
  const std::optional<runtime::LauncherInfo> launch = runtime::find_launch();
  if (launch && launch->ranks > 1) return runtime::join_launch(*launch, options);
  options.local = runtime::MeshOptions().local;
  return std::make_unique<runtime::Mesh>(runtime::open_rendezvous(options.local), Rank{0}, 1,
                                         options);
}

std::uint64_t digest_of(const Round& round) {
  std::uint64_t digest = 0;
  for (const Transfer& transfer : round) {
    digest = hash_of(digest, std::hash<std::string>()(spelled(transfer)), transfer.sub_executors,
                     transfer.bytes.count);
  }
  return digest;
}

/// One round on this node. A transfer that fails is dropped, and the others go on.
class RoundRunner {
 public:
  RoundRunner(runtime::Mesh& mesh, const Host& host, const Round& round)
      : mesh_(mesh), host_(host), round_(round), outcomes_(round.size()) {}

  void prepare(std::uint64_t seed, std::chrono::duration<double> nic_timeout) {
    for (std::size_t i = 0; i < round_.size(); ++i) {
      if (round_[i].from().node == host_.number() || round_[i].to().node == host_.number())
        shares_.try_emplace(i);
    }
    require_memory();
    for (auto& [i, share] : shares_) {
      const Transfer& transfer = round_[i];
      try {
        const Payload& payload = share.payload.emplace(host_, transfer, hash_of(seed, i));
        share.task = transfer.engine == Engine::nic
                         ? nic_task(host_, transfer, payload, nic_timeout)
                         : stream_task(host_, transfer, payload);
      } catch (const Failure& failure) {
        outcomes_[i].failure = failure.what();
      }
    }
  }

  void connect() {
    runtime::Packet own = runtime::pack(digest_of(round_), shares_.size());
    for (const auto& [i, share] : shares_) {
      own += runtime::pack(i, share.task ? share.task->offer() : "", outcomes_[i].failure);
    }
    std::map<std::pair<std::size_t, int>, runtime::Packet> offers;
    const std::vector<runtime::Packet> packets =
        mesh_.all_gather("starting a round of transfers", own);
    for (int node = 0; node < std::ssize(packets); ++node) {
      runtime::Unpacker fields(packets[node]);
      if (fields.take<std::uint64_t>() != runtime::unpack<std::uint64_t>(packets.front())) {
        throw BadInput(
            "nodes 0 and {} have different transfers: give all the same flags and variables", node);
      }
      for (auto left = fields.take<std::size_t>(); left > 0; --left) {
        const auto i = fields.take<std::size_t>();
        offers[{i, node}] = fields.take<runtime::Packet>();
        note_failure(i, fields.take<std::string>());
      }
    }
    each_task([&](std::size_t i, TransferTask& task) {
      task.connect(offers.at({i, round_[i].from().node}), offers.at({i, round_[i].to().node}));
    });
  }

  /// The nodes begin together, and each then keeps its own transfers in step.
  void repeat(int iterations) {
    meet();
    for (Outcome& outcome : outcomes_) outcome.time = {};
    for (int iteration = 0; iteration < iterations; ++iteration) {
      std::set<std::size_t> running;
      each_task([&](std::size_t i, TransferTask& task) {
        if (round_[i].node != host_.number()) return;
        task.start();
        running.insert(i);
      });
      await(running, iterations);
    }
  }

  std::vector<Outcome> finish() && {
    meet();
    each_task([&](std::size_t i, TransferTask&) {
      outcomes_[i].wrong = shares_[i].payload->count_wrong();
    });
    runtime::Packet own = runtime::pack(shares_.size());
    for (const auto& [i, share] : shares_) {
      const Outcome mine = std::exchange(outcomes_[i], {});
      own += runtime::pack(i, mine.time, mine.wrong, mine.failure);
    }
    for (const runtime::Packet& packet : mesh_.all_gather("ending a round of transfers", own)) {
      runtime::Unpacker fields(packet);
      for (auto left = fields.take<std::size_t>(); left > 0; --left) {
        const auto i = fields.take<std::size_t>();
        outcomes_.at(i).time += fields.take<Time>();
        outcomes_[i].wrong += fields.take<std::uint64_t>();
        note_failure(i, fields.take<std::string>());
      }
    }
    for (Outcome& outcome : outcomes_) {
      if (!outcome.failure.empty()) outcome = {.failure = outcome.failure};
    }
    return std::move(outcomes_);
  }

 private:
  struct Share {
    std::optional<Payload> payload;
    std::unique_ptr<TransferTask> task;  ///< null once the transfer has failed
  };

  /// Linux would grant the memory, and then kill the process that touches it.
  void require_memory() const {
    Bytes needed;
    for (const auto& [i, share] : shares_) {
      for (const auto* side : {&round_[i].sources, &round_[i].sinks}) {
        for (const Location& place : *side) {
          const bool in_host = !place.on_gpu() || !host_.gpu(0).info().is_gpu();
          if (in_host && place.node == host_.number()) needed += round_[i].bytes;
        }
      }
    }
    const Bytes present =
        Bytes{static_cast<std::uint64_t>(getpagesize())} * sysconf(_SC_PHYS_PAGES);
    if (needed > present / 2) {
      throw BadInput(
          "the transfers that run at once need {}, over half of this host's memory: use a smaller "
          "size",
          readable(needed));
    }
  }

  void note_failure(std::size_t i, std::string cause) {
    if (cause.empty()) return;
    if (outcomes_.at(i).failure.empty()) outcomes_[i].failure = std::move(cause);
    if (const auto share = shares_.find(i); share != shares_.end()) share->second.task.reset();
  }

  void each_task(const std::function<void(std::size_t, TransferTask&)>& action) {
    for (const auto& [i, share] : shares_) {
      try {
        if (share.task) action(i, *share.task);
      } catch (const Failure& failure) {
        note_failure(i, failure.what());
      }
    }
  }

  void await(std::set<std::size_t>& running, int iterations) {
    while (!running.empty()) {
      const bool busy = host_.poll_nics();
      each_task([&](std::size_t i, TransferTask& task) {
        const std::optional<Time> time = running.contains(i) ? task.poll() : std::nullopt;
        if (!time) return;
        outcomes_[i].time += *time / iterations;
        running.erase(i);
      });
      std::erase_if(running, [&](std::size_t i) { return !shares_[i].task; });
      // Streams time themselves, and a NIC is timed by this loop.
      if (busy) continue;
      if (std::ranges::any_of(running,
                              [&](std::size_t i) { return round_[i].engine == Engine::nic; })) {
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(kIdlePause);
      }
    }
  }

  /// A barrier, during which this node goes on serving the transfers of the others.
  void meet() {
    if (mesh_.ranks() == 1) return;
    std::future<void> met =
        std::async(std::launch::async, [this] { mesh_.barrier("a round of transfers"); });
    while (met.wait_for(kIdlePause * (host_.poll_nics() ? 0 : 1)) != std::future_status::ready) {
    }
    met.get();
  }

  runtime::Mesh& mesh_;
  const Host& host_;
  const Round& round_;
  std::vector<Outcome> outcomes_;
  std::map<std::size_t, Share> shares_;  ///< by position in the round
};

class RealBackend final : public Backend {
 public:
  explicit RealBackend(const RealOptions& options)
      : nic_timeout_(options.nic_timeout),
        mesh_(join_nodes(options.settings)),
        host_(*mesh_, options) {}

  const Site& site() const override { return host_.site(); }
  tuner::Origin origin() const override { return tuner::Origin::measured; }
  bool leads() const override { return host_.number() == 0; }

  std::vector<Outcome> run(const Round& round, Repetitions repetitions) override {
    RoundRunner runner(*mesh_, host_, round);
    runner.prepare(++rounds_, nic_timeout_);
    runner.connect();
    runner.repeat(repetitions.warmups);
    runner.repeat(repetitions.iterations);
    return std::move(runner).finish();
  }

 private:
  std::chrono::duration<double> nic_timeout_;
  std::unique_ptr<runtime::Mesh> mesh_;
  Host host_;
  std::uint64_t rounds_ = 0;
};

}  // namespace

std::unique_ptr<Backend> open_real(const RealOptions& options) {
  return std::make_unique<RealBackend>(options);
}

}  // namespace lockstep::probe
