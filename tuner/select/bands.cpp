#include "tuner/select/bands.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/hash.hpp"
#include "model/algorithms/planner.hpp"
#include "model/cost/outline.hpp"

namespace lockstep::tuner {
namespace {

constexpr std::uint64_t kBandsPerDoubling = 4;

/// FIFOs take memory, queue pairs and time to set up, which the predicted time leaves out. So a
/// choice with twice as many must be faster by this share.
constexpr double kCostOfTwiceTheConnections = 0.01;

/// A smaller gain from other channels is within the model's error.
constexpr double kLeastGain = 1.02;

/// Other channels are tried for a choice that takes no more than this many times the best time.
constexpr double kWorthTuning = 3;

class BandRanking {
 public:
  BandRanking(const Topology& topology, const Call& call, std::optional<int> fewest_channels)
      : topology_(topology), call_(call), fewest_channels_(fewest_channels) {}

  /// The most promising come first, so that the others can be passed over on their outlines.
  std::vector<Standing> run(const std::vector<Choice>& rivals) {
    std::vector<Standing> standings;
    std::vector<Outline> outlines;
    standings.reserve(rivals.size());
    outlines.reserve(rivals.size());
    for (const Choice choice : rivals) {
      standings.push_back(
          {choice, outlines.emplace_back(outline_of(topology_, call_, choice)).least_time});
    }
    const double slack = fewest_channels_ ? kWorthTuning : 1;
    for (const std::size_t i : by_score(standings)) {
      if (standings[i].score / slack < best_) standings[i] = predicted(rivals[i], outlines[i]);
    }
    for (const std::size_t i : by_score(standings)) {
      Standing& standing = standings[i];
      if (fewest_channels_ && standing.predicted && standing.choice.channels == 0 &&
          standing.score / slack < best_) {
        tune_channels(standing);
      }
    }
    return standings;
  }

 private:
  static std::vector<std::size_t> by_score(const std::vector<Standing>& standings) {
    std::vector<std::size_t> order(standings.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](std::size_t i) { return std::pair(standings[i].score, i); });
    return order;
  }

  Standing predicted(Choice choice, const Outline& outline) {
    const double doublings = std::log2(static_cast<double>(outline.connections + 1));
    const Time time = Demand(topology_, call_, choice).time(topology_.machine().performance);
    const Time score = time * (1 + kCostOfTwiceTheConnections * doublings);
    best_ = std::min(best_, score);
    return {choice, score, true};
  }

  /// Takes that many channels, and says so, if they are better.
  bool try_channels(Standing& standing, int channels) {
    Choice choice = standing.choice;
    choice.channels = channels;
    if (channels < *fewest_channels_ || channels > topology_.capabilities().channels ||
        obstacle(topology_, call_, choice) ||
        channels_used(topology_, call_, choice) ==
            channels_used(topology_, call_, standing.choice)) {
      return false;
    }
    const Outline outline = outline_of(topology_, call_, choice);
    if (outline.least_time >= standing.score) return false;
    const Standing other = predicted(choice, outline);
    if (other.score * kLeastGain >= standing.score) return false;
    standing = other;
    return true;
  }

  /// The planner takes about the channels that RCCL would. From there it doubles or halves them for
  /// as long as that pays, keeping to the multiples that load the links evenly.
  void tune_channels(Standing& standing) {
    const int period = channel_period(topology_, call_, standing.choice);
    const auto now = [&] { return channels_used(topology_, call_, standing.choice); };
    const auto even = [&](int channels) {
      return channels > period ? channels - channels % period : channels;
    };
    const int first = now();
    while (try_channels(standing, even(std::min(2 * now(), topology_.capabilities().channels)))) {
    }
    // Fewer pay where they share a proxy.
    if (now() > first || topology_.nodes() == 1) return;
    while (try_channels(standing, even(now() / 2))) {
    }
    // A tree with a root takes another shape on one channel.
    if (now() > 3 && has_root(call_.collective)) try_channels(standing, 1);
  }

  const Topology& topology_;
  const Call& call_;
  std::optional<int> fewest_channels_;
  Time best_ = Time::max();
};

/// The largest call of the band, with nothing left that does not change a plan's time.
Call band_call(const Call& call) {
  Call top{.collective = call.collective,
           .type = DataType::uint8,
           .op = call.op == Operator::premulsum ? call.op : Operator::sum,
           .registered = call.registered,
           .sends = call.sends};
  if (top.sends.empty()) top.count = band_top(nominal_bytes(call, 1)).count;
  for (Message& message : top.sends) message.bytes = band_top(message.bytes);
  return top;
}

}  // namespace

Bytes band_top(Bytes size) {
  return round_up(std::max(size, 1_B),
                  std::max(Bytes{std::bit_floor(size.count) / kBandsPerDoubling}, kPack));
}

const std::vector<Standing>& SizeBands::standings(const Call& call,
                                                  const std::vector<Choice>& rivals,
                                                  std::optional<int> fewest_channels) const {
  const Call top = band_call(call);
  std::vector<std::uint64_t> key{
      nominal_bytes(top, 1).count,
      hash_of(top.collective, top.op, top.registered, fewest_channels.value_or(0))};
  for (const Choice choice : rivals)
    key.push_back(hash_of(choice.algorithm, choice.variant, choice.protocol, choice.channels));
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = known_.find(key); found != known_.end()) return found->second;
  }
  std::vector<Standing> standings = BandRanking(topology_, top, fewest_channels).run(rivals);
  const std::scoped_lock lock(mutex_);
  return known_.try_emplace(std::move(key), std::move(standings)).first->second;
}

}  // namespace lockstep::tuner
