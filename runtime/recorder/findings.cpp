#include "runtime/recorder/findings.hpp"

#include <algorithm>
#include <set>

#include "base/plural.hpp"
#include "runtime/diagnosis/verdict.hpp"

namespace lockstep::runtime {
namespace {

/// A rank whose waits have not changed for this long is blocked.
constexpr std::chrono::seconds kLeastStall{1};
/// A straggler is this late to three calls of four, of at least so many.
constexpr std::chrono::microseconds kLeastLateness{500};
constexpr int kLeastCalls = 4;
/// Beside the worst, those that are late by this share as much are named: a whole host may be slow.
constexpr double kShareOfWorst = 0.75;
constexpr std::size_t kMostListed = 8;

double in_ms(std::chrono::microseconds span) { return static_cast<double>(span.count()) / 1e3; }

class Examiner {
 public:
  explicit Examiner(const JobRecords& job) : job_(job), roster_(roster_of(job)) {}

  Findings run() && {
    findings_.arrivals = compare_arrivals(job_, roster_);
    find_missing();
    if (!find_different_collective() && !find_different_message()) find_stuck();
    const auto failed = std::ranges::find_if(
        job_, [](const FlightRecord& record) { return !record.failure.empty(); });
    if (failed != job_.end()) add(Finding::Kind::failed, {}, failed->failure);
    find_stragglers();
    return std::move(findings_);
  }

 private:
  void add(Finding::Kind kind, std::vector<Rank> ranks, std::string text) {
    findings_.all.push_back({kind, std::move(ranks), std::move(text)});
  }

  RankNamer namer() const {
    return [this](Rank rank) {
      const std::string& host = job_[index(rank)].host;
      return host.empty() ? fmt::format("rank {}", rank)
                          : fmt::format("rank {} (host {})", rank, host);
    };
  }

  std::string listed(std::span<const Rank> ranks) const {
    std::vector<std::string> names;
    for (const Rank rank : ranks.first(std::min(ranks.size(), kMostListed)))
      names.push_back(namer()(rank));
    if (ranks.size() > kMostListed)
      names.push_back(fmt::format("{} more", ranks.size() - kMostListed));
    return fmt::format("{}", fmt::join(names, ", "));
  }

  void find_missing() {
    using Whereabouts = FlightRecord::Whereabouts;
    for (const auto& [whereabouts, what] :
         {std::pair{Whereabouts::silent, "no answer, so stopped or cut off"},
          {Whereabouts::gone, "ended, or no longer in the communicator"},
          {Whereabouts::closed, "still creating the communicator, or closing it"},
          {Whereabouts::no_dump, "no dump, so killed, stopped, or not among these files"}}) {
      std::vector<Rank> ranks;
      for (const FlightRecord& record : job_) {
        if (record.whereabouts == whereabouts) ranks.push_back(record.rank);
      }
      if (!ranks.empty())
        add(Finding::Kind::missing, ranks, fmt::format("{}: {}", listed(ranks), what));
    }
  }

  std::optional<Verdict> difference(Attendance a, Attendance b) const {
    if (a.call->signature == b.call->signature) return std::nullopt;
    return compare_calls(a.rank, {*a.call}, b.rank, {*b.call}, namer());
  }

  /// The largest party counts as right.
  bool find_different_collective() {
    for (const auto& [ordinal, all] : roster_) {
      std::vector<std::vector<Attendance>> parties;
      for (const Attendance one : all) {
        const auto party = std::ranges::find_if(
            parties, [&](const auto& known) { return !difference(known.front(), one); });
        (party != parties.end() ? *party : parties.emplace_back()).push_back(one);
      }
      if (parties.size() == 1) continue;
      std::ranges::sort(parties, std::greater(), [](const auto& party) { return party.size(); });
      const bool is_tie = parties[0].size() == parties[1].size();
      std::vector<Rank> odd;
      for (const auto& party : std::span(parties).subspan(is_tie ? 0 : 1)) {
        for (const Attendance one : party) odd.push_back(one.rank);
      }
      add(Finding::Kind::differs, odd,
          fmt::format("{} in collective number {}: {}", listed(odd), ordinal,
                      difference(parties[0].front(), parties[1].front())->text));
      return true;
    }
    return false;
  }

  bool find_different_message() {
    std::map<std::tuple<Rank, Rank, std::uint64_t>, Attendance> halves;  // by sender and receiver
    for (const FlightRecord& record : job_) {
      for (const CallRecord& call : record.calls) {
        const bool sends = call.role == CallRecord::Role::send;
        if (!sends && call.role != CallRecord::Role::receive) continue;
        const Attendance ours{record.rank, &call};
        const auto [other, is_first] = halves.try_emplace(
            {sends ? record.rank : call.peer, sends ? call.peer : record.rank, call.ordinal}, ours);
        if (is_first) continue;
        if (const std::optional<Verdict> verdict = difference(other->second, ours)) {
          add(Finding::Kind::differs, {other->second.rank, record.rank}, verdict->text);
          return true;
        }
        halves.erase(other);
      }
    }
    return false;
  }

  static bool is_blocked(const FlightRecord& record) {
    return !record.awaited.empty() && (record.stalled >= kLeastStall || !record.failure.empty());
  }

  /// Nothing if the rank is itself waiting, or at work.
  static std::optional<Charge> charge_against(const FlightRecord& suspect,
                                              const FlightRecord& waiter) {
    if (!suspect.is_here() || !suspect.awaited.empty()) return std::nullopt;
    const CallRecord* awaited = waiter.current_call();
    const CallRecord* own = suspect.current_call();
    if (awaited == nullptr) return std::nullopt;
    const bool is_collective = awaited->role == CallRecord::Role::collective;
    if (is_collective && suspect.collectives < awaited->ordinal) return Charge::absent;
    if (std::ranges::count(waiter.awaited, suspect.rank) == 0) return std::nullopt;
    if (own != nullptr && own->progress.state == CallProgress::State::running) return std::nullopt;
    const bool has_queued = own != nullptr && own->progress.state == CallProgress::State::queued;
    return is_collective || has_queued ? Charge::idle : Charge::unmatched;
  }

  void find_stuck() {
    std::vector<Waiter> waiters;
    const FlightRecord* longest = nullptr;
    for (const FlightRecord& record : job_) {
      if (!is_blocked(record) || record.current_call() == nullptr) continue;
      waiters.push_back({record.rank, record.awaited});
      if (longest == nullptr || record.stalled > longest->stalled) longest = &record;
    }
    if (longest == nullptr) return;

    std::map<Rank, Charge> charges;
    const auto consider = [&](const FlightRecord& suspect, const FlightRecord& waiter) {
      if (const auto charge = charge_against(suspect, waiter))
        charges.emplace(suspect.rank, *charge);
    };
    for (const FlightRecord& suspect : job_) consider(suspect, *longest);
    bool all_are_blocked = true;
    for (const Waiter& waiter : waiters) {
      for (const Rank awaited : waiter.awaited) {
        consider(job_[index(awaited)], job_[index(waiter.rank)]);
        all_are_blocked &= is_blocked(job_[index(awaited)]);
      }
    }
    const std::string scene =
        fmt::format("{} waited up to {:.1f} s, in {}", counted(waiters.size(), "rank"),
                    in_ms(longest->stalled) / 1e3, describe(*longest->current_call()));
    std::vector<Culprit> culprits;
    std::vector<Rank> ranks;
    for (const auto& [rank, charge] : charges) {
      culprits.push_back({rank, charge});
      ranks.push_back(rank);
    }
    if (!culprits.empty()) {
      add(Finding::Kind::stuck, ranks, fmt::format("{}; {}", accuse(culprits, namer()), scene));
    } else if (all_are_blocked) {
      add(Finding::Kind::deadlock, {},
          fmt::format("{}; {}", explain_waits(waiters, namer()), scene));
    }
  }

  void find_stragglers() {
    const Arrivals& arrivals = findings_.arrivals;
    const auto worst = std::ranges::max_element(arrivals.ranks, {}, &Punctuality::usual);
    if (arrivals.calls < kLeastCalls || worst->nearly_always < kLeastLateness) return;
    std::vector<Rank> ranks;
    int last_in = 0;
    for (const FlightRecord& record : job_) {
      const Punctuality& own = arrivals.ranks[index(record.rank)];
      if (own.nearly_always < kLeastLateness || own.usual < worst->usual * kShareOfWorst) continue;
      ranks.push_back(record.rank);
      last_in += own.last_in;
    }
    add(Finding::Kind::straggler, ranks,
        fmt::format("{}: last in {} of {} collectives, and usually {:.1f} ms after the others",
                    listed(ranks), last_in, arrivals.calls, in_ms(worst->usual)));
  }

  const JobRecords& job_;
  Roster roster_;
  Findings findings_;
};

}  // namespace

Findings examine(const JobRecords& job) { return Examiner(job).run(); }

}  // namespace lockstep::runtime
