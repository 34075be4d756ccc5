#include "model/cost/range.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace lockstep {
namespace {

/// The normal distribution has 80% within this many standard deviations.
constexpr double kRangeDeviations = 1.2816;
constexpr std::size_t kNeighbours = 32;
constexpr double kNoJob = std::numeric_limits<double>::infinity();

// A residual's variance, in shares: what a whole job has in common, what an algorithm has, what
// nearby sizes have, and what belongs to one row alone.
constexpr double kJobShare = 0.1;
constexpr double kAlgorithmShare = 0.15;
constexpr double kSizeShare = 0.75;
constexpr double kRowShare = 0.05;
constexpr double kOctavesAlike = 3;  ///< of size, over which a residual fades to 1 / e
constexpr double kDepthsAlike = 8;   ///< likewise, doublings of the logarithm of the nodes
constexpr double kOtherProtocol = 0.3;
constexpr double kOtherCollective = 0.8;  ///< one algorithm takes much the same steps for each
/// A job of two nodes has no NIC that forwards, and is the likeliest to stay under one switch.
constexpr double kTwoNodesAgainstMore = 0.8;

// Standard deviations that no residual can show.
constexpr double kRunToRun = 0.04;
/// At twice the most nodes measured. Most of what a fabric has in store shows in the first
/// doublings, so the variance grows only as the square root of their number.
constexpr double kAtTwiceTheNodes = 0.125;
/// Of a call unlike any that was fitted. The fit has bent the figures to suit the others.
constexpr double kUnlikeTheFitted = 0.15;
/// Of a kind of call that was not fitted at all. An all-reduce does not show what each further
/// peer costs an all-to-all, nor how far broadcasts in a row overlap.
constexpr double kUnfittedKind = 0.5;
/// At twice or half the nodes of the nearest measured job, where a larger and a smaller one were.
constexpr double kBetweenJobs = 0.08;
constexpr double kPerOctaveOfSize = 0.04;
constexpr double kOtherLibrary = 0.2;
/// What a larger job meets for the first time slows it more often than not. So its range lies
/// higher, by this share of the deviation that its distance adds.
constexpr double kUpwardShift = 0.4;

double log2_of(std::uint64_t count) {
  return std::log2(static_cast<double>(std::max<std::uint64_t>(count, 1)));
}

/// A call's coordinates.
struct Position {
  explicit Position(const CallPoint& point)
      : call(point),
        size(log2_of(point.bytes.count)),
        depth(std::log2(std::max(log2_of(point.nodes), 1.0))),
        width(log2_of(point.ranks) - log2_of(point.nodes)) {
    // Jobs take like steps where each rank has a like block, unless a step moves the whole message.
    const bool whole =
        point.algorithm == Algorithm::tree || point.collective == Collective::broadcast ||
        point.collective == Collective::reduce || point.collective == Collective::sendrecv;
    if (!whole) size -= log2_of(point.ranks);
  }

  CallPoint call;
  double size;
  double depth;
  double width;
};

double likeness(const Position& a, const Position& b) {
  if ((a.call.nodes == 1) != (b.call.nodes == 1)) return 0;
  double shared = 0;
  if (a.call.algorithm == b.call.algorithm) {
    shared = kAlgorithmShare + kSizeShare * std::exp(-std::abs(a.size - b.size) / kOctavesAlike);
    if (a.call.protocol != b.call.protocol) shared *= kOtherProtocol;
    if (a.call.collective != b.call.collective) shared *= kOtherCollective;
  }
  const bool same_span = (a.call.nodes == 2) == (b.call.nodes == 2);
  return (kJobShare + shared) * (same_span ? 1 : kTwoNodesAgainstMore) *
         std::exp(-std::abs(a.depth - b.depth) / kDepthsAlike - std::abs(a.width - b.width));
}

struct Neighbour {
  Position position;
  double likeness;
  double residual;
};

std::vector<Neighbour> neighbours_of(const Position& target,
                                     const std::vector<ResidualPoint>& residuals) {
  std::vector<Neighbour> all;
  for (const auto& [call, ratio] : residuals) {
    const Position position(call);
    if (const double alike = likeness(target, position); alike > 0)
      all.push_back({position, alike, std::log(ratio)});
  }
  const auto last = all.begin() + static_cast<std::ptrdiff_t>(std::min(all.size(), kNeighbours));
  std::ranges::partial_sort(all, last, std::greater(), &Neighbour::likeness);
  all.erase(last, all.end());
  return all;
}

struct Kriged {
  double mean = 0;
  double unexplained = 1;  ///< the share of the variance that the neighbours leave
};

/// Conditions on one neighbour after another, which builds the Cholesky factor of their covariance
/// row by row. `to_target` and `surprises` are their covariances with the target and their
/// residuals, each less what the earlier ones explain.
Kriged krige(const std::vector<Neighbour>& neighbours) {
  Kriged result;
  std::vector<std::vector<double>> factor;
  std::vector<double> to_target;
  std::vector<double> surprises;
  for (const Neighbour& neighbour : neighbours) {
    std::vector<double> row;
    const auto explained = [&](const std::vector<double>& other) {
      return std::inner_product(row.begin(), row.end(), other.begin(), 0.0);
    };
    for (std::size_t j = 0; j < factor.size(); ++j) {
      const double covariance = likeness(neighbour.position, neighbours[j].position);
      row.push_back((covariance - explained(factor[j])) / factor[j].back());
    }
    const double pivot = std::sqrt(1 + kRowShare - explained(row));
    to_target.push_back((neighbour.likeness - explained(to_target)) / pivot);
    surprises.push_back((neighbour.residual - explained(surprises)) / pivot);
    row.push_back(pivot);
    factor.push_back(std::move(row));
    result.mean += to_target.back() * surprises.back();
    result.unexplained -= to_target.back() * to_target.back();
  }
  return result;
}

/// A model is further off at some sizes than at others, so the nearest residuals count most.
double local_variance(const std::vector<Neighbour>& neighbours, double scatter) {
  double weights = 1;
  double sum = scatter * scatter;
  for (const Neighbour& neighbour : neighbours) {
    const double weight = std::pow(neighbour.likeness, 4);
    weights += weight;
    sum += weight * neighbour.residual * neighbour.residual;
  }
  return sum / weights;
}

/// Of the jobs that ran the algorithm; 0 if there is no residual of it.
int most_nodes_with(Algorithm algorithm, const Accuracy& accuracy) {
  if (!accuracy.residuals) return 0;
  int most = 0;
  for (const auto& [call, ratio] : *accuracy.residuals)
    most = std::max(most, call.algorithm == algorithm ? call.nodes : 0);
  return most;
}

double variance_of_distance(const Machine& machine, const CallPoint& call) {
  const std::optional<CalibratedRange>& range = machine.calibrated;
  const auto beyond = [](std::uint64_t value, std::uint64_t least, std::uint64_t most) {
    return std::max({log2_of(value) - log2_of(most), log2_of(least) - log2_of(value), 0.0});
  };
  double doublings =
      range ? beyond(call.nodes, range->min_nodes, range->max_nodes) : log2_of(call.nodes);
  // A large ring shows the fabric, but not how a tree of that size fares on it.
  if (const int most = most_nodes_with(call.algorithm, machine.accuracy); most > 0)
    doublings = std::max(doublings, std::midpoint(doublings, beyond(call.nodes, 1, most)));
  const double octaves =
      range ? beyond(call.bytes.count, range->min_bytes.count, range->max_bytes.count) : 0;
  return std::sqrt(doublings) * kAtTwiceTheNodes * kAtTwiceTheNodes +
         octaves * kPerOctaveOfSize * kPerOctaveOfSize;
}

bool is_of_unfitted_kind(const Machine& machine, const CallPoint& call) {
  if (!machine.accuracy.residuals) return false;
  return std::ranges::none_of(*machine.accuracy.residuals, [&](const ResidualPoint& residual) {
    const CallPoint& fitted = residual.call;
    // A fit leaves out small calls with a root, so large ones do not stand for them.
    if (has_root(call.collective)) return has_root(fitted.collective) && fitted.bytes <= call.bytes;
    return fitted.collective == call.collective || fitted.algorithm == call.algorithm;
  });
}

/// For a node count between those of two measured jobs.
double variance_between_jobs(const Machine& machine, const CallPoint& call) {
  if (!machine.accuracy.residuals) return 0;
  double below = kNoJob;
  double above = kNoJob;
  for (const ResidualPoint& residual : *machine.accuracy.residuals) {
    const double doublings = log2_of(residual.call.nodes) - log2_of(call.nodes);
    if (doublings <= 0) below = std::min(below, -doublings);
    if (doublings >= 0) above = std::min(above, doublings);
  }
  const double doublings = std::max(below, above) < kNoJob ? std::min(below, above) : 0;
  return std::sqrt(doublings) * kBetweenJobs * kBetweenJobs;
}

}  // namespace

Outlook outlook_for(const Machine& machine, const CallPoint& call, bool stock) {
  const Accuracy& accuracy = machine.accuracy;
  const bool same_library = accuracy.stock == stock;
  std::vector<Neighbour> neighbours;
  if (same_library && accuracy.residuals)
    neighbours = neighbours_of(Position(call), *accuracy.residuals);
  const auto [mean, unexplained] = krige(neighbours);

  const double fit =
      (call.nodes == 1 ? accuracy.fit_on_one_node : accuracy.fit_on_network)[call.protocol];
  const double unlike = accuracy.residuals ? kUnlikeTheFitted : 0;
  const double distance = variance_of_distance(machine, call);
  const bool unfitted = is_of_unfitted_kind(machine, call);
  const double gaps =
      variance_between_jobs(machine, call) + (unfitted ? kUnfittedKind * kUnfittedKind : 0);
  const double variance = local_variance(neighbours, accuracy.scatter) * (unexplained + kRowShare) +
                          (fit * fit + unlike * unlike) * unexplained + distance + gaps +
                          kRunToRun * kRunToRun +
                          (same_library ? 0 : kOtherLibrary * kOtherLibrary);
  const double half = kRangeDeviations * std::sqrt(variance);
  const double shift = kUpwardShift * std::sqrt(distance);
  return {std::exp(mean), {std::exp(shift - half), std::exp(shift + half)}, unfitted};
}

}  // namespace lockstep
