#include "runtime/diagnosis/watchdog.hpp"

#include <algorithm>
#include <bit>

#include "runtime/common/errors.hpp"

namespace lockstep::runtime {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kTick{40};
/// The tick once no kernel has begun or waited for a while. It cannot be endless, because a graph
/// is replayed without a call.
constexpr milliseconds kDoze{500};
constexpr int kTicksBeforeDozing = 5;
constexpr milliseconds kFirstInquiry{80};
constexpr milliseconds kLongestPause{500};
constexpr milliseconds kAuditPeriod{200};
/// What a peer sent before it left may take this long to arrive.
constexpr milliseconds kLastWords{750};
constexpr milliseconds kAnswerTime{500};
/// A rank that says nothing for this long in a survey counts as stopped.
constexpr milliseconds kSurveyTime{1500};
constexpr milliseconds kStagger{10};
constexpr std::size_t kAuditedCalls = 32;

std::vector<CallRecord> calls_of(const std::vector<Stall>& stalls) {
  std::vector<CallRecord> calls;
  for (const Stall& stall : stalls) {
    const CallRecord& call = stall.call;
    if (std::ranges::none_of(calls, [&](const CallRecord& other) {
          return other.number == call.number && other.role == call.role && other.peer == call.peer;
        })) {
      calls.push_back(call);
    }
  }
  return calls;
}

bool tells_of_leaving(const Testimony& testimony) {
  return testimony.presence != Testimony::Presence::here &&
         testimony.presence != Testimony::Presence::silent;
}

}  // namespace

Watchdog::Watchdog(Mesh& mesh, const KernelMonitor& monitor, const CallLog& log,
                   LaunchObserver& observer, std::function<void(const Verdict&)> on_failure)
    : mesh_(mesh),
      monitor_(monitor),
      log_(log),
      observer_(observer),
      on_failure_(std::move(on_failure)),
      inquiry_(mesh, monitor, log, [this](const Verdict& verdict) { on_verdict(verdict); }),
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

Watchdog::~Watchdog() {
  thread_ = {};
  inquiry_.say_farewell(aborted_ ? Testimony::Presence::aborted : Testimony::Presence::destroyed,
                        {kAnswerTime});
}

void Watchdog::wake() {
  const std::scoped_lock lock(mutex_);
  woken_ = true;
  changed_.notify_all();
}

/// Ranks that have the verdict never come to a split or a registration, so none may wait for them.
/// After calls that merely differ, all can still come.
void Watchdog::on_verdict(const Verdict& verdict) {
  if (!verdict.misuse) mesh_.interrupt(verdict.text);
  wake();
}

void Watchdog::fail_setup(const std::string& diagnosis) {
  report(diagnosis);
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return outcome_.has_value(); });
  const bool thread_has_ended = aborted_;
  lock.unlock();
  if (thread_has_ended) inquiry_.spread_verdict({kAnswerTime});
  const Verdict verdict = *inquiry_.verdict();
  throw PeerFailure("{}", verdict.misuse ? diagnosis : verdict.text);
}

milliseconds Watchdog::next_pause() {
  const std::uint64_t finished = kernels::load_acquire(monitor_.status().finished);
  const bool roused = quiet_ticks_ == kTicksBeforeDozing && !dozing_;
  const bool quiet =
      std::exchange(finished_, finished) == finished && !roused && monitor_.waits().empty();
  quiet_ticks_ = quiet ? std::min(quiet_ticks_ + 1, kTicksBeforeDozing) : 0;
  const bool dozes = quiet_ticks_ == kTicksBeforeDozing;
  dozing_ = dozes;
  return dozes ? kDoze : kTick;
}

void Watchdog::abort(std::string_view reason) {
  const std::scoped_lock lock(mutex_);
  aborted_ = true;
  if (!outcome_) outcome_ = inquiry_.verdict().value_or(Verdict{std::string(reason)});
  monitor_.abort();
  changed_.notify_all();
}

void Watchdog::throw_verdict() {
  wake();
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return outcome_.has_value(); });
  if (outcome_->misuse) throw Misuse("{}", outcome_->text);
  throw PeerFailure("{}", outcome_->text);
}

/// The observer has its turns meanwhile.
void Watchdog::rest(milliseconds pause, const std::stop_token& stop) {
  const Clock::time_point end = Clock::now() + pause;
  for (bool woken = false; !woken && !stop.stop_requested() && Clock::now() < end;) {
    const bool closely = pause < kDoze && observer_.looks_closely();
    std::unique_lock lock(mutex_);
    woken =
        changed_.wait_until(lock, stop, closely ? Clock::now() + LaunchObserver::kClosePeriod : end,
                            [&] { return std::exchange(woken_, false); });
    lock.unlock();
    observer_.look();
  }
}

void Watchdog::run(const std::stop_token& stop) {
  Clock::time_point next_audit = Clock::now() + kAuditPeriod;
  while (!inquiry_.verdict()) {
    rest(next_pause(), stop);
    std::unique_lock lock(mutex_);
    if (stop.stop_requested() || aborted_) return;
    // Read under the lock, so that the flag of a local abort is not taken for a kernel's.
    const bool kernel_gave_up = monitor_.aborted();
    lock.unlock();
    try {
      if (const auto mismatch = kernel_gave_up ? monitor_.mismatch() : std::nullopt) {
        inquiry_.set_verdict(explain(*mismatch, stop));
      } else if (kernel_gave_up) {
        report("a kernel stopped without saying why");
      } else if (Clock::now() < next_audit) {
        inspect(stop);
      } else {
        audit();
        next_audit = Clock::now() + kAuditPeriod;
      }
    } catch (const std::exception& error) {
      report(error.what());
    }
  }
  observer_.look();
  monitor_.abort();
  // Peers hear first: this process may end as soon as one of its calls has failed.
  inquiry_.spread_verdict({kAnswerTime, stop});
  const Verdict verdict = *inquiry_.verdict();
  on_failure_(verdict);
  const std::scoped_lock lock(mutex_);
  if (!outcome_) outcome_ = verdict;
  changed_.notify_all();
}

/// The call logs can say more than the headers. Steps of different calls met because of an earlier
/// one, in which a rank waited for nobody; and a call that moves plain bytes has no type on the
/// wire.
Verdict Watchdog::explain(const kernels::Mismatch& mismatch, const std::stop_token& stop) {
  if (stamp_of(mismatch.ours.signature) != stamp_of(mismatch.theirs.signature) ||
      moves_plain_bytes(mismatch.ours.signature.collective)) {
    const std::vector<CallRecord> calls = log_.last(kAuditedCalls);
    const auto testimonies = inquiry_.ask({mismatch.peer}, calls, {kAnswerTime, stop});
    if (auto verdict = inquiry_.examine(calls, testimonies)) return std::move(*verdict);
  }
  return explain_mismatch(mesh_.rank(), mismatch, inquiry_.namer());
}

bool Watchdog::has_gone(Rank peer) {
  return tells_of_leaving(inquiry_.ask({peer}, {}, {kAnswerTime}).at(peer));
}

void Watchdog::audit() {
  std::vector<CallRecord> calls = log_.last(kAuditedCalls);
  std::erase_if(calls, [&](const CallRecord& call) {
    return call.role != CallRecord::Role::collective || call.ordinal <= audited_ ||
           !(has_root(call.signature.collective) || call.bytes == 0_B);
  });
  if (calls.empty() || mesh_.ranks() == 1) return;
  const Rank next{(index(mesh_.rank()) + 1) % mesh_.ranks()};
  const Testimony testimony =
      inquiry_.ask({next}, calls, mesh_.wait_limit().at_most(kAnswerTime)).at(next);
  if (auto verdict = compare_calls(mesh_.rank(), calls, next, testimony.calls, inquiry_.namer())) {
    inquiry_.set_verdict(*verdict);
    monitor_.abort();
  }
  const bool may_catch_up = testimony.presence == Testimony::Presence::here;
  audited_ =
      may_catch_up ? std::min(testimony.collectives, calls.back().ordinal) : calls.back().ordinal;
}

void Watchdog::inspect(const std::stop_token& stop) {
  const Clock::time_point now = Clock::now();
  const std::vector<Stall> stalls = find_stalls(now);
  if (stalls.empty()) return peer_gone_since_.reset();
  // A survey asks every rank, so low ranks go first and their verdict spares the rest the trouble.
  const auto turn = kStagger * std::bit_width(static_cast<unsigned>(mesh_.rank()));
  const milliseconds longest = stalls.front().lasted;
  if (longest >= timeout_.load() + turn ||
      (peer_gone_since_ &&
       std::min<Clock::duration>(now - *peer_gone_since_, longest) >= kLastWords + turn)) {
    survey(stalls, stop);
  } else if (now >= next_inquiry_) {
    inquire(stalls, stop);
    next_inquiry_ = Clock::now() + std::min(longest, kLongestPause);
  }
}

/// The longest comes first.
std::vector<Stall> Watchdog::find_stalls(Clock::time_point now) {
  const std::optional<KernelMonitor::Launch> launch = monitor_.latest();
  auto before = std::exchange(waiting_since_, {});
  if (launch && std::exchange(sequence_, launch->sequence) != launch->sequence) before.clear();

  std::vector<Stall> stalls;
  for (const kernels::Wait& wait : monitor_.waits()) {
    const Clock::time_point since = before.try_emplace(wait.packed(), now).first->second;
    if (!waiting_since_.emplace(wait.packed(), since).second) continue;
    const auto lasted = std::chrono::duration_cast<milliseconds>(now - since);
    if (lasted < kFirstInquiry) continue;
    if (wait.call == kernels::Wait::kSignal) {
      const CallRecord call{
          .number = wait.step, .role = CallRecord::Role::wait_for_signal, .peer = wait.peer};
      stalls.push_back({call, wait, lasted});
    } else if (launch && wait.call < std::ssize(launch->plan->calls)) {
      stalls.push_back({call_of(*launch, wait), wait, lasted});
    }
  }
  std::ranges::sort(stalls, std::greater(), &Stall::lasted);
  return stalls;
}

CallRecord Watchdog::call_of(const KernelMonitor::Launch& launch, const kernels::Wait& wait) const {
  const std::uint64_t number = launch.ticket + launch.plan->plan.calls[wait.call];
  // A graph can outlive the log's record of its capture.
  return log_.find(number, wait.peer, wait.sends)
      .value_or(
          CallRecord{.number = number, .signature = signature_of(launch.plan->calls[wait.call])});
}

void Watchdog::inquire(const std::vector<Stall>& stalls, const std::stop_token& stop) {
  std::set<Rank> peers;
  for (const Stall& stall : stalls) peers.insert(stall.wait.peer);
  const std::vector<CallRecord> calls = calls_of(stalls);
  const Inquiry::Testimonies testimonies = inquiry_.ask(peers, calls, {kAnswerTime, stop});
  if (auto verdict = inquiry_.examine(calls, testimonies)) inquiry_.set_verdict(*verdict);

  const bool someone_gone =
      std::ranges::any_of(testimonies, tells_of_leaving, &Inquiry::Testimonies::value_type::second);
  if (!someone_gone) return peer_gone_since_.reset();
  if (!peer_gone_since_) peer_gone_since_ = Clock::now();
}

void Watchdog::survey(const std::vector<Stall>& stalls, const std::stop_token& stop) {
  std::set<Rank> everyone;
  for (int rank = 0; rank < mesh_.ranks(); ++rank) everyone.insert(everyone.end(), Rank{rank});
  const std::vector<CallRecord> calls = calls_of(stalls);
  const Inquiry::Testimonies testimonies = inquiry_.ask(everyone, calls, {kSurveyTime, stop});
  const bool recovered = testimonies.at(mesh_.rank()).awaited.empty();
  if (stop.stop_requested() || recovered) return;
  const std::optional<Verdict> found = inquiry_.examine(calls, testimonies);
  inquiry_.set_verdict(found ? *found
                             : blame(mesh_.rank(), stalls.front(), testimonies, inquiry_.namer()));
}

}  // namespace lockstep::runtime
