// How a connection finds new lanes and moves to them. bonded_connection.hpp has the protocol.
#include <algorithm>
#include <span>

#include "base/hash.hpp"
#include "runtime/failover/bonded_connection.hpp"

namespace lockstep::runtime {
namespace {

/// Of the patience: the pause between trials, and the wait for more probes once one is back.
constexpr int kMomentsInPatience = 8;
/// A path that breaks again within so many patiences of its return is flapping, and each time the
/// connection stays away twice as long, up to the same bound.
constexpr int kMostWariness = 64;

}  // namespace

BondedConnection::BondedConnection(Bond& bond, int nic, std::string_view peer, int queue_pairs)
    : Connection(fmt::format("{} to {}", bond.around_.names[nic], peer)),
      bond_(bond),
      id_(++bond.last_id_),
      peer_name_(peer),
      queue_pairs_(queue_pairs),
      home_{nic, nic} {
  lanes_.push_back(open_lane(home_));
  bond_.connections_[id_] = this;
  ++bond_.connections_by_home_[nic];
}

BondedConnection::~BondedConnection() {
  bond_.connections_.erase(id_);
  --bond_.connections_by_home_[home_.own];
}

BondedConnection::Lane BondedConnection::open_lane(NicPath path) {
  Lane lane{path};
  try {
    lane.wire = bond_.real_nic(path.own).open(peer_name_, queue_pairs_);
    lane.wire->give_up_after(bond_.around_.patience);
  } catch (const Failure& failure) {
    lane.breakage = failure.what();
  }
  return lane;
}

net::Address BondedConnection::address() const {
  const bool is_open = epoch_ == 0 && !lanes_.empty() && lanes_.front().wire;
  const Packet packet = pack(bond_.around_.self, id_, home_.own,
                             is_open ? lanes_.front().wire->address() : net::Address());
  const auto bytes = std::as_bytes(std::span(packet));
  return {bytes.begin(), bytes.end()};
}

void BondedConnection::connect(const net::Address& peer) {
  Unpacker fields({reinterpret_cast<const char*>(peer.data()), peer.size()});
  peer_ = fields.take<Rank>();
  peer_id_ = fields.take<std::uint64_t>();
  home_.far = fields.take<int>();
  leads_ = std::pair(bond_.around_.self, id_) < std::pair(*peer_, peer_id_);
  if (epoch_ > 0) return;  // the peer was quick to move us
  Lane& lane = lanes_.front();
  lane.path = home_;
  const auto theirs = fields.take<net::Address>();
  if (lane.works() && theirs.empty()) lane.breakage = label() + ": the peer's NIC does not open";
  if (lane.works()) return lane.wire->connect(theirs);
  cut(lane.breakage, bond_.around_.now());
}

bool BondedConnection::is_home() const {
  return lanes_.size() == 1 && lanes_.front().path == home_;
}

std::string BondedConnection::ends() const {
  const std::vector<std::string>& names = bond_.around_.names;
  return fmt::format("{} of {} and {} of {}", names[home_.own], bond_.around_.owner,
                     names[home_.far], peer_name_);
}

/// The lanes stay open until others replace them, since some may still bring signals.
void BondedConnection::cut(const std::string& cause, Clock::time_point now) {
  if (!cause_.empty()) return;
  cause_ = cause;
  if (leads_) {
    trial_.reset();
    answer_ = {};
  }
  if (cut_since_) return note_setback(now, batches_tried_ >= batches_);
  cut_since_ = next_move_ = now;
  first_cause_ = cause;
  batches_tried_ = 0;
  if (is_home()) {
    const bool flaps = epoch_ > 0 && now - came_home_ < bond_.around_.patience * kMostWariness;
    wariness_ = flaps ? std::min(2 * wariness_, kMostWariness) : 1;
  }
}

/// The search goes on after an outage is declared, since an idle connection can afford to wait.
void BondedConnection::note_setback(Clock::time_point now, bool all_tried) {
  const std::chrono::milliseconds patience = bond_.around_.patience;
  next_move_ = now + (cut_since_ ? patience / kMomentsInPatience : patience * wariness_);
  if (!cut_since_ || !all_tried || now - *cut_since_ < patience * kPatiencesUntilOutage) return;
  set_outage(fmt::format("no path is left between {}, after {} ms of trying all {} NICs: {}",
                         ends(), (patience * kPatiencesUntilOutage).count(), bond_.nics(),
                         first_cause_));
}

bool BondedConnection::steer(Clock::time_point now) {
  if (cut_since_ && flows() && posted_ == trimmed_ + log_.size()) {
    cut_since_.reset();
    set_outage({});
  }
  if (!leads_ && trial_ && follow_trial()) return true;
  if (answer_.valid()) {
    if (answer_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return false;
    hear_answer(answer_.get(), now);
    return true;
  }
  if (leads_ && trial_) return judge_trial(now);
  if (!peer_ || now < next_move_) return false;
  if (!resumed_) cut(label() + ": the peer did not resume", now);
  if (leads_ && (!cause_.empty() || !is_home())) offer();
  if (!leads_ && !cause_.empty()) complain();
  return false;
}

/// Home is always on offer. The detours are only if the lanes in use have broken.
void BondedConnection::offer() {
  std::vector<NicPath> paths{home_};
  if (!cause_.empty()) {
    const auto batches =
        detours_from(home_, bond_.nics(), bond_.around_.crosses_rails,
                     bond_.detour_width(home_.own), hash_of(*peer_, peer_id_, id_));
    batches_ = batches.size();
    std::ranges::copy(batches[batches_tried_++ % batches_], std::back_inserter(paths));
  }
  trial_ = Trial{++trials_};
  std::vector<net::Address> addresses;
  for (const NicPath path : paths) {
    const Lane& lane = trial_->lanes.emplace_back(open_lane(path));
    addresses.push_back(lane.works() ? lane.wire->address() : net::Address());
  }
  answer_ = bond_.around_.ask(*peer_, pack(peer_id_, Request::offer, trials_, paths, addresses));
}

void BondedConnection::complain() {
  answer_ = bond_.around_.ask(*peer_, pack(peer_id_, Request::complaint, epoch_, cause_));
}

Packet BondedConnection::answer(Unpacker& question) {
  if (failed()) throw Failure("it has given up the connection");
  const auto request = question.take<Request>();
  const auto number = question.take<std::uint64_t>();
  if (request == Request::complaint) {
    // Moving closes the old lanes, which the follower may notice before it hears why.
    if (number == epoch_) cut(question.take<std::string>(), bond_.around_.now());
    return outage();
  }
  if (number <= trials_) return {};  // the leader has stopped waiting for this answer
  trial_ = Trial{trials_ = number};
  const auto paths = question.take<std::vector<NicPath>>();
  std::vector<net::Address> addresses;
  for (const net::Address& theirs : question.take<std::vector<net::Address>>()) {
    const NicPath path{paths[addresses.size()].far, paths[addresses.size()].own};
    Lane& lane = trial_->lanes.emplace_back(theirs.empty() ? Lane{path} : open_lane(path));
    if (lane.wire) lane.wire->connect(theirs);
    lane.receive();  // shows whether that failed
    addresses.push_back(lane.wire && lane.works() ? lane.wire->address() : net::Address());
  }
  return pack(addresses);
}

void BondedConnection::hear_answer(const Answer& answer, Clock::time_point now) {
  if (!answer.given()) {
    if (leads_) trial_.reset();
    const bool peer_has_left = answer.kind != Answer::Kind::silent;
    if (peer_has_left && !cause_.empty()) return close_for_good(cause_);
    return note_setback(now, /*all_tried=*/true);
  }
  if (!leads_) {
    if (!cause_.empty()) set_outage(answer.body);
    next_move_ = now + bond_.around_.patience;
    return;
  }
  trial_->deadline = now + bond_.around_.patience;
  const auto addresses = unpack<std::vector<net::Address>>(answer.body);
  for (auto theirs = addresses.begin(); Lane& lane : trial_->lanes) {
    if (theirs->empty()) lane.breakage = "an end does not open";
    if (lane.works()) {
      lane.wire->connect(*theirs);
      send(lane, Message::probe);
    }
    ++theirs;
  }
}

/// Returns whether the trial has ended.
bool BondedConnection::judge_trial(Clock::time_point now) {
  const std::chrono::milliseconds patience = bond_.around_.patience;
  std::uint64_t proved = 0;
  bool all_known = true;
  for (std::size_t i = 0; i < trial_->lanes.size(); ++i) {
    Lane& lane = trial_->lanes[i];
    if (lane.works() && lane.receive()) {
      lane.proved = true;
      trial_->deadline = std::min(trial_->deadline, now + patience / kMomentsInPatience);
    }
    if (lane.works() && lane.proved) proved |= std::uint64_t{1} << i;
    all_known &= lane.proved || !lane.works();
  }
  const bool home_works = (proved & 1U) != 0;
  if (!home_works && !all_known && now < trial_->deadline) return false;
  if (proved == 0) {
    trial_.reset();
    note_setback(now, batches_tried_ >= batches_);
    return true;
  }

  const std::string cause = cause_;
  adopt(home_works ? 1 : proved);
  std::vector<std::string_view> names;
  names.reserve(lanes_.size());
  for (const Lane& lane : lanes_) names.emplace_back(bond_.around_.names[lane.path.own]);
  const std::string outcome = home_works ? "is back on its own NICs"
                                         : fmt::format("now goes by {}", fmt::join(names, ", "));
  bond_.report(fmt::format("the connection between {} {} (attempt {}){}{}", ends(), outcome, epoch_,
                           cause.empty() ? "" : ", after: ", cause));
  if (home_works) came_home_ = now;
  next_move_ = now + patience * (1 + wariness_);
  return true;
}

/// Returns whether anything came.
bool BondedConnection::follow_trial() {
  bool heard = false;
  for (Lane& lane : trial_->lanes) {
    const std::optional<net::Signal> words = lane.receive();
    if (!words) continue;
    heard = true;
    if (!std::exchange(lane.proved, true)) {
      send(lane, Message::probe);
      continue;
    }
    adopt(words->at(0));
    resume_from(acknowledged_ = words->at(1));
    break;
  }
  return heard;
}

/// `chosen` has a bit for each lane of the trial.
void BondedConnection::adopt(std::uint64_t chosen) {
  lanes_.clear();
  early_.clear();
  for (std::size_t i = 0; i < trial_->lanes.size(); ++i) {
    if ((chosen >> i & 1U) != 0) lanes_.push_back(std::move(trial_->lanes[i]));
  }
  epoch_ = trial_->number;
  trial_.reset();
  lane_ = 0;
  lane_is_held_ = resumed_ = false;
  cause_.clear();
  send(lanes_.front(), Message::resume, {chosen, received_});
}

}  // namespace lockstep::runtime
