#include "bench/conformance.hpp"

#include <map>

#include "backend/check/cases.hpp"
#include "model/algorithms/planner.hpp"
#include "runtime/abi/handle.hpp"

namespace lockstep::bench {
namespace {

/// One communicator's share of the suite: a forced choice, and the collectives that have it.
struct ForcedRun {
  Setup setup;
  Choice choice;
  std::vector<Collective> collectives;
};

using RunKey = std::tuple<Algorithm, Variant, Protocol, bool>;

std::map<RunKey, ForcedRun> runs_under(const Setup& setup) {
  std::map<RunKey, ForcedRun> runs;
  for (const Collective collective : every<Collective>()) {
    for (const Choice choice : choices_for(collective)) {
      if (!setup.options.allows(choice)) continue;
      for (const bool registered : {false, true}) {
        if (registered && !runtime::can_use_windows(collective)) continue;
        const RunKey key{choice.algorithm, choice.variant, choice.protocol, registered};
        ForcedRun& run = runs.try_emplace(key, ForcedRun{setup, choice}).first->second;
        run.setup.force(choice, setup.options.channels);
        run.setup.options.registered = registered;
        run.collectives.push_back(collective);
      }
    }
  }
  return runs;
}

std::vector<check::Case> cases_of(const ForcedRun& run, int ranks, Bytes large,
                                  std::uint64_t salt) {
  std::vector<check::Case> cases;
  for (const Collective collective : run.collectives) {
    std::ranges::copy(check::shape_cases(collective, ranks, large, salt),
                      std::back_inserter(cases));
    if (collective != Collective::allreduce) continue;
    std::ranges::copy(check::arithmetic_cases(), std::back_inserter(cases));
  }
  for (check::Case& one : cases) one.registered = run.setup.options.registered;
  return cases;
}

/// Collective over `mesh`. Cases that the forced choice cannot run are passed over.
Conformance run_cases(const ForcedRun& run, std::span<const check::Case> cases, runtime::Mesh& mesh,
                      int local_rank) {
  const Library library = Library::ours();
  Participant self(run.setup, library, mesh, local_rank);
  std::vector<check::Trial> trials;
  Bytes largest;
  for (const check::Case& one : cases) {
    trials.push_back(self.trial(one.call(mesh.ranks(), mesh.rank()), one.placement, trials.size()));
    largest = std::max(largest, trials.back().image_bytes());
  }
  self.open(largest);
  const Topology topology = runtime::communicator_of(self.comm())->topology();

  Conformance result{run.setup.options};
  std::int64_t wrong_here = 0;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    if (obstacle(topology, trials[i].pattern().call, run.choice)) continue;
    const client::LibraryCall call = self.call_of(trials[i]);
    const check::TrialResult checked = self.checked(std::cref(call), trials[i]);
    ++result.calls;
    if (checked.wrong == 0) continue;
    wrong_here += static_cast<std::int64_t>(checked.wrong);
    fmt::print(stderr, "rank {}, {}: {}\n", mesh.rank(), cases[i].name(), checked.first);
  }
  self.close();
  for (const runtime::Packet& packet :
       mesh.all_gather("counting wrong values", runtime::pack(wrong_here))) {
    result.wrong += runtime::unpack<std::int64_t>(packet);
  }
  return result;
}

}  // namespace

void check_conformance(const Ranks& ranks, const Setup& setup, Bytes large,
                       const std::function<void(const Conformance&)>& sink) {
  const std::map<RunKey, ForcedRun> runs = runs_under(setup);
  ranks.each(setup.settings, [&](runtime::Mesh& mesh, int local_rank) {
    for (std::uint64_t salt = 0; const auto& [key, run] : runs) {
      const Conformance result =
          run_cases(run, cases_of(run, mesh.ranks(), large, ++salt), mesh, local_rank);
      if (mesh.rank() == Rank{0} && result.calls > 0) sink(result);
    }
  });
}

}  // namespace lockstep::bench
