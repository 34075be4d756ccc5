#include "runtime/bootstrap/gather.hpp"

#include <algorithm>
#include <thread>

#include "base/hash.hpp"
#include "model/names.hpp"
#include "runtime/bootstrap/mesh.hpp"
#include "runtime/common/errors.hpp"

namespace lockstep::runtime {
namespace {

constexpr std::chrono::milliseconds kEnquiryPeriod{200};
constexpr std::chrono::milliseconds kEnquiryTime{1000};
/// How long past the deadline a neighbour may take to find the end of its chain.
constexpr std::chrono::seconds kChainTime{15};
/// The root and its children. If any rank has a round's table, one of these has.
constexpr int kTopRanks = 3;
constexpr std::uint64_t kWholeJob = 0;

std::uint64_t team_digest(Team team) {
  std::uint64_t digest = kWholeJob;
  for (const Rank rank : team) digest = hash_of(digest, rank);
  return digest;
}

}  // namespace

enum class Gatherer::Request : std::uint8_t {
  report,    ///< with a Report
  enquire,   ///< with whether the asker is overdue
  propose,   ///< with an Outcome, which stands unless there is one already
  announce,  ///< likewise, but the answer leaves the outcome out
};

/// This rank's part in one round.
class Gatherer::Participation {
 public:
  Participation(Gatherer& owner, std::string_view what, Team team, const WaitLimit& wait_limit);

  std::vector<Packet> run(const Packet& mine);

 private:
  Rank rank_at(int position) const { return team_.empty() ? Rank{position} : team_[position]; }
  std::vector<Rank> ranks_before(int position) const;
  std::vector<Standing> ask(const std::vector<Rank>& ranks, Request request, const Packet& body);
  Outcome blame(Rank culprit, std::string_view charge) const;

  bool await(Rank neighbour, bool report);
  void look_into(Rank neighbour);
  Outcome blame_for_absence(Rank absentee);
  void consult_top(Rank unreachable);
  void propose(Outcome failure);

  Gatherer& owner_;
  Mesh& mesh_;
  std::string_view what_;
  Team team_;
  WaitLimit wait_limit_;
  int size_;
  int position_;
  RoundId id_;
  Round* round_ = nullptr;
  Clock::time_point deadline_;
};

Gatherer::Participation::Participation(Gatherer& owner, std::string_view what, Team team,
                                       const WaitLimit& wait_limit)
    : owner_(owner),
      mesh_(owner.mesh_),
      what_(what),
      team_(team),
      wait_limit_(wait_limit),
      size_(team.empty() ? mesh_.ranks() : static_cast<int>(team.size())),
      position_(team.empty()
                    ? index(mesh_.rank())
                    : static_cast<int>(std::ranges::find(team, mesh_.rank()) - team.begin())),
      id_{team_digest(team)} {
  const std::scoped_lock lock(owner_.mutex_);
  id_.number = owner_.entered_[id_.team]++;
  if (id_.number >= 2) owner_.rounds_.erase({id_.team, id_.number - 2});
  round_ = &owner_.rounds_[id_];
  round_->entered = true;
  const Clock::time_point now = Clock::now();
  deadline_ = (owner_.founding_ ? owner_.last_finish_.value_or(now) : now) + wait_limit.limit;
}

std::vector<Packet> Gatherer::Participation::run(const Packet& mine) {
  std::vector<Rank> neighbours = tree_neighbours(Rank{position_}, size_);
  for (Rank& neighbour : neighbours) neighbour = rank_at(index(neighbour));
  const auto children = std::span(neighbours).subspan(position_ > 0 ? 1 : 0);

  std::vector<Packet> entries{pack(position_, mine)};
  const bool all_reported = std::ranges::all_of(children, [&](Rank child) {
    if (!await(child, /*report=*/true)) return false;
    std::unique_lock lock(owner_.mutex_);
    Report report = std::move(round_->reports.extract(child).mapped());
    lock.unlock();
    std::ranges::move(report.entries, std::back_inserter(entries));
    if (report.what == what_) return true;
    propose({fmt::format("{} is in {}, but {} is in {}", mesh_.describe_to_caller(child),
                         report.what, mesh_.describe_to_caller(mesh_.rank()), what_)});
    return false;
  });
  if (all_reported && position_ > 0) {
    ask({neighbours.front()}, Request::report, pack(what_, entries));
    await(neighbours.front(), /*report=*/false);
  }
  // By now only the root can lack an outcome.
  const Outcome& outcome = owner_.settle(*round_, {.entries = std::move(entries)});

  // Neighbours hear first, since this process may end as soon as the call returns.
  if (outcome.failure.empty() && position_ > 0) neighbours.erase(neighbours.begin());
  if (outcome.culprit) std::erase(neighbours, *outcome.culprit);
  if (!neighbours.empty()) ask(neighbours, Request::announce, packed(outcome));
  if (!outcome.failure.empty()) throw PeerFailure("{}", outcome.failure);

  std::vector<Packet> table(size_);
  for (const Packet& entry : outcome.entries) {
    Unpacker fields(entry);
    const auto position = fields.take<int>();
    table.at(position) = fields.take<Packet>();
  }
  return table;
}

/// The others of the team's first ranks, as far as their addresses are known yet.
std::vector<Rank> Gatherer::Participation::ranks_before(int position) const {
  std::vector<Rank> ranks;
  for (int other = 0; other < std::min(position, size_); ++other) {
    const Rank rank = rank_at(other);
    if (other != position_ && mesh_.member(rank).address.port != 0) ranks.push_back(rank);
  }
  return ranks;
}

std::vector<Gatherer::Standing> Gatherer::Participation::ask(const std::vector<Rank>& ranks,
                                                             Request request, const Packet& body) {
  std::vector<Mesh::Question> questions;
  questions.reserve(ranks.size());
  for (const Rank rank : ranks) questions.push_back({rank, pack(request, id_, body)});
  std::vector<Standing> standings;
  for (const Answer& answer :
       mesh_.ask_all(Service::gather, questions, {kEnquiryTime, wait_limit_.stop})) {
    Standing& standing = standings.emplace_back(Standing{answer.kind});
    if (!answer.given()) continue;
    Unpacker fields(answer.body);
    standing.entered = fields.take<bool>();
    if (const auto outcome = fields.take<Packet>(); !outcome.empty()) {
      standing.outcome = unpacked(outcome);
    }
  }
  return standings;
}

Gatherer::Outcome Gatherer::Participation::blame(Rank culprit, std::string_view charge) const {
  return {fmt::format("{}: {} {}", what_, mesh_.describe_to_caller(culprit), charge), culprit};
}

/// Waits for the round's outcome or, if `report`, the neighbour's report. False for the outcome.
bool Gatherer::Participation::await(Rank neighbour, bool report) {
  const auto reported = [&] { return report && round_->reports.contains(neighbour); };
  const auto interrupted = [&] {
    return id_.team == kWholeJob && !owner_.founding_ && !owner_.interruption_.empty();
  };
  for (bool knew_overdue = false;;) {
    std::unique_lock lock(owner_.mutex_);
    owner_.changed_.wait_for(lock, wait_limit_.stop, kEnquiryPeriod, [&] {
      return round_->outcome || reported() || interrupted() || round_->overdue != knew_overdue;
    });
    if (round_->outcome || reported()) return !round_->outcome;
    knew_overdue = round_->overdue;
    std::string interruption = interrupted() ? owner_.interruption_ : "";
    lock.unlock();

    if (wait_limit_.stop.stop_requested()) {
      owner_.settle(*round_, blame(mesh_.rank(), "has aborted the call"));
    } else if (!interruption.empty()) {
      propose({std::move(interruption)});
    } else {
      look_into(neighbour);
    }
  }
}

/// Asks how the neighbour stands, and settles the round if that shows how it must end.
void Gatherer::Participation::look_into(Rank neighbour) {
  std::unique_lock lock(owner_.mutex_);
  const bool overdue = round_->overdue || Clock::now() >= deadline_;
  lock.unlock();
  Standing standing = std::move(ask({neighbour}, Request::enquire, pack(overdue)).front());
  const bool answered = standing.presence == Answer::Kind::given;
  if (standing.outcome) {
    owner_.settle(*round_, std::move(*standing.outcome));
  } else if (standing.presence == Answer::Kind::gone) {
    propose(blame(neighbour, "has gone"));
  } else if (!overdue) {
    // The other ranks may have finished, and must not be kept waiting for this one.
    if (!answered) consult_top(neighbour);
  } else if (!answered) {
    propose(blame(neighbour, "does not answer"));
  } else if (!standing.entered || Clock::now() >= deadline_ + kChainTime) {
    propose(blame_for_absence(neighbour));
  }
}

/// A rank may be absent because an earlier call of its own waits for one that has stopped or died.
Gatherer::Outcome Gatherer::Participation::blame_for_absence(Rank absentee) {
  const std::vector<Rank> others = ranks_before(size_);
  const std::vector<Standing> standings = ask(others, Request::enquire, pack(false));
  for (const Answer::Kind trouble : {Answer::Kind::silent, Answer::Kind::gone}) {
    const auto found = std::ranges::find(standings, trouble, &Standing::presence);
    if (found == standings.end()) continue;
    return blame(others[found - standings.begin()],
                 trouble == Answer::Kind::gone ? "has gone" : "does not answer");
  }
  Outcome outcome =
      blame(absentee, fmt::format("has not come after {} ms", wait_limit_.limit.count()));
  outcome.culprit.reset();  // it can still be told
  return outcome;
}

/// Takes the outcome from the top of the tree, if it has one.
void Gatherer::Participation::consult_top(Rank unreachable) {
  std::vector<Rank> top = ranks_before(kTopRanks);
  std::erase(top, unreachable);
  for (Standing& standing : ask(top, Request::enquire, pack(false))) {
    if (standing.outcome) owner_.settle(*round_, std::move(*standing.outcome));
  }
}

/// Settles the round: as the root decides or, without the root, as its children know or as
/// proposed.
void Gatherer::Participation::propose(Outcome failure) {
  std::vector<Rank> root = ranks_before(1);
  if (failure.culprit) std::erase(root, *failure.culprit);
  const std::vector<Standing> decision = ask(root, Request::propose, packed(failure));
  if (!decision.empty() && decision.front().outcome) {
    failure = *decision.front().outcome;
  } else if (position_ > 0) {
    consult_top(rank_at(0));
  }
  owner_.settle(*round_, std::move(failure));
}

Packet Gatherer::packed(const Outcome& outcome) {
  return pack(outcome.failure, outcome.culprit, outcome.entries);
}

Gatherer::Outcome Gatherer::unpacked(std::string_view packet) {
  Unpacker fields(packet);
  return {fields.take<std::string>(), fields.take<std::optional<Rank>>(),
          fields.take<std::vector<Packet>>()};
}

const Gatherer::Outcome& Gatherer::settle(Round& round, Outcome outcome) {
  const std::scoped_lock lock(mutex_);
  if (!round.outcome) round.outcome = std::move(outcome);
  return *round.outcome;
}

std::vector<Packet> Gatherer::all_gather(std::string_view what, const Packet& mine, Team team,
                                         const WaitLimit& wait_limit) {
  std::vector<Packet> table = Participation(*this, what, team, wait_limit).run(mine);
  const std::scoped_lock lock(mutex_);
  last_finish_ = Clock::now();
  return table;
}

Packet Gatherer::answer(Rank from, std::string_view question) {
  Unpacker fields(question);
  const auto request = fields.take<Request>();
  const auto id = fields.take<RoundId>();
  const auto body = fields.take<Packet>();

  const std::scoped_lock lock(mutex_);
  if (id.number + 2 < entered_[id.team]) {
    return pack(true, packed({"the other ranks gave up waiting for this one"}));
  }
  Round& round = rounds_[id];
  if (request == Request::report) {
    Unpacker report(body);
    round.reports[from] = {report.take<std::string>(), report.take<std::vector<Packet>>()};
  } else if (request == Request::enquire) {
    round.overdue |= unpack<bool>(body);
  } else if (!round.outcome) {
    round.outcome = unpacked(body);
  }
  changed_.notify_all();
  const bool wanted = request == Request::enquire || request == Request::propose;
  return pack(round.entered, wanted && round.outcome ? packed(*round.outcome) : Packet());
}

std::uint64_t Gatherer::next_round_digest(Team team) const {
  const std::scoped_lock lock(mutex_);
  const auto entered = entered_.find(team_digest(team));
  return hash_of(team_digest(team), entered != entered_.end() ? entered->second : 0);
}

void Gatherer::interrupt(std::string reason) {
  const std::scoped_lock lock(mutex_);
  interruption_ = std::move(reason);
  changed_.notify_all();
}

void Gatherer::approach_first_round() {
  const std::scoped_lock lock(mutex_);
  rounds_[{}].entered = true;
}

void Gatherer::abandon_first_round(std::string reason) {
  std::unique_lock lock(mutex_);
  Round& first = rounds_[{}];
  lock.unlock();
  settle(first, {std::move(reason)});
  // This rank never learnt its neighbours' addresses, so they must come and ask.
  std::this_thread::sleep_for(kEnquiryTime);
}

}  // namespace lockstep::runtime
