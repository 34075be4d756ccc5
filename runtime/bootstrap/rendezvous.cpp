#include "runtime/bootstrap/rendezvous.hpp"

#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "model/names.hpp"

namespace lockstep::runtime {
namespace {

/// How much longer than the meeting point a rank waits, in order to hear who is missing.
constexpr std::chrono::seconds kVerdictTime{2};
constexpr std::chrono::milliseconds kRedialTime{20};
constexpr std::size_t kMostNamed = 8;
constexpr std::string_view kMeetingOver = "the unique id has already been used";

struct JoinRequest {
  Member member;
  int ranks = 0;  ///< 0 dismisses the meeting
  std::chrono::milliseconds wait_limit{};
};

class Meeting {
 public:
  Meeting(const Address& local, const Secret& secret)
      : exchange_(local, secret, [this](const Packet& question, const Exchange::Reply& reply) {
          arrive(unpack<JoinRequest>(question), reply);
        }) {}

  const Address& address() const { return exchange_.address(); }

  void hold() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return first_.has_value(); });
    changed_.wait_for(lock, first_->wait_limit, [&] { return arrivals_ >= first_->ranks; });
    if (refusal_.empty() && arrivals_ < first_->ranks) refuse(absentees());
    for (const auto& [rank, reply] : replies_) {
      std::vector<Member> neighbours;
      for (const Rank other : tree_neighbours(rank, first_->ranks)) {
        neighbours.push_back(members_.at(other));
      }
      reply({Answer::Kind::given, pack(neighbours)});
    }
    refusal_ = kMeetingOver;
  }

 private:
  void arrive(const JoinRequest& arrival, const Exchange::Reply& reply) {
    const std::scoped_lock lock(mutex_);
    if (!first_) first_ = arrival;
    ++arrivals_;
    changed_.notify_one();
    if (arrival.ranks == 0) return reply({Answer::Kind::given});
    if (refusal_.empty()) refuse(conflict(arrival));
    if (!refusal_.empty()) return reply({Answer::Kind::refused, refusal_});
    members_[arrival.member.rank] = arrival.member;
    replies_[arrival.member.rank] = reply;
  }

  std::string conflict(const JoinRequest& arrival) const {
    const Member& member = arrival.member;
    if (arrival.ranks != first_->ranks) {
      return fmt::format("rank {} expects {} ranks, but rank {} expects {}", member.rank,
                         arrival.ranks, first_->member.rank, first_->ranks);
    }
    if (const auto earlier = members_.find(member.rank); earlier != members_.end()) {
      return fmt::format("rank {} joined twice, from hosts {} and {}", member.rank,
                         earlier->second.host.text(), member.host.text());
    }
    return {};
  }

  std::string absentees() const {
    std::vector<std::string> names;
    for (int rank = 0; rank < first_->ranks && names.size() < kMostNamed; ++rank) {
      if (!members_.contains(Rank{rank})) names.push_back(fmt::format("rank {}", rank));
    }
    return fmt::format("{} did not join within {} ms ({} of {} did)", fmt::join(names, ", "),
                       first_->wait_limit.count(), arrivals_, first_->ranks);
  }

  void refuse(std::string reason) {
    if (reason.empty()) return;
    refusal_ = std::move(reason);
    for (const auto& [rank, reply] : replies_) reply({Answer::Kind::refused, refusal_});
    replies_.clear();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<JoinRequest> first_;
  int arrivals_ = 0;
  std::map<Rank, Member> members_;
  std::map<Rank, Exchange::Reply> replies_;
  std::string refusal_;
  Exchange exchange_;  // last: its thread uses the rest
};

/// An address that is agreed beforehand serves many jobs, and the last meeting may still be
/// closing.
void open_prearranged(const JobId& job) {
  const auto deadline = std::chrono::steady_clock::now() + kVerdictTime;
  for (;; std::this_thread::sleep_for(kRedialTime)) {
    try {
      open_rendezvous(job.meeting_point, job.secret);
      return;
    } catch (const Failure&) {
      if (std::chrono::steady_clock::now() >= deadline) throw;
    }
  }
}

}  // namespace

JobId open_rendezvous(const Address& local, const Secret& secret) {
  auto meeting = std::make_unique<Meeting>(local, secret);
  const JobId job{.secret = secret, .meeting_point = meeting->address()};
  // Nothing can own the thread: an id is plain bytes, and no call gives it back.
  std::thread([held = std::move(meeting)] { held->hold(); }).detach();
  return job;
}

void dismiss_rendezvous(const JobId& job, const Address& local) {
  Exchange exchange(local, job.secret, [](const Packet&, const Exchange::Reply&) {});
  exchange.ask({{job.meeting_point, pack(JoinRequest{})}}, {kVerdictTime});
}

std::vector<Rank> tree_neighbours(Rank rank, int ranks) {
  std::vector<Rank> neighbours;
  if (index(rank) > 0) neighbours.push_back(Rank{(index(rank) - 1) / 2});
  for (const int child : {2 * index(rank) + 1, 2 * index(rank) + 2}) {
    if (child < ranks) neighbours.push_back(Rank{child});
  }
  return neighbours;
}

std::vector<Member> meet(Exchange& exchange, const JobId& job, const Member& self, int ranks,
                         const WaitLimit& wait_limit) {
  if (job.format != JobId::kFormat) {
    throw BadInput("the unique id did not come from ncclGetUniqueId in this version of Lockstep");
  }
  const auto arrive = [&] {
    return exchange
        .ask({{job.meeting_point, pack(JoinRequest{self, ranks, wait_limit.limit})}},
             {wait_limit.limit + kVerdictTime, wait_limit.stop})
        .front();
  };
  const auto deadline = std::chrono::steady_clock::now() + wait_limit.limit;
  if (job.prearranged && index(self.rank) == 0) open_prearranged(job);
  Answer answer = arrive();
  while (job.prearranged && (answer.kind == Answer::Kind::gone || answer.body == kMeetingOver) &&
         std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(kRedialTime);
    answer = arrive();
  }
  if (answer.given()) return unpack<std::vector<Member>>(answer.body);
  if (answer.kind == Answer::Kind::refused) throw PeerFailure("{}", answer.body);
  if (wait_limit.stop.stop_requested()) throw Failure("aborted while waiting for the other ranks");
  if (job.prearranged) {
    throw MeetingLost(
        "no answer from rank 0 at {}: {}. It has not started, or has another LOCKSTEP_SECRET",
        job.meeting_point.text(), answer.kind == Answer::Kind::gone ? answer.body : "timed out");
  }
  throw MeetingLost(
      "no answer from the process that made the unique id (as a rule, rank 0) at {}: {}. It has "
      "ended, the id was used before, or NCCL_SOCKET_IFNAME names a network that does not reach it",
      job.meeting_point.text(), answer.kind == Answer::Kind::gone ? answer.body : "timed out");
}

}  // namespace lockstep::runtime
