#include "tuner/data/compare.hpp"

#include <cmath>
#include <map>
#include <set>
#include <span>

#include "tuner/data/statistics.hpp"

namespace lockstep::tuner {
namespace {

/// How many standard deviations a band must stand out by. A sweep has many bands to err in.
constexpr double kSignificance = 4.5;
/// No estimate of noise may excuse a change of more than about a half.
constexpr double kMostNoise = 0.09;

/// The repeats of one point.
struct Repeats {
  std::vector<Time> times;

  Time typical() const { return low_median(times); }

  /// The standard error of log(typical()).
  double error() const {
    std::vector<double> gaps;
    gaps.reserve(times.size());
    for (const Time time : times) gaps.push_back(std::abs(std::log(time / typical())));
    std::ranges::sort(gaps);
    return 1.5 * gaps[gaps.size() / 2] / std::sqrt(static_cast<double>(gaps.size()));
  }
};

/// One size of one series, in both datasets.
struct PointPair {
  Bytes bytes;
  Time before;
  Time after;
  double error = 0;

  double shift() const { return std::log(after / before); }
};

using PairedSeries = std::map<std::string, std::vector<PointPair>>;  ///< each in order of size

/// The noise in shift() within `reach` sizes of one. A real change moves neighbouring sizes
/// together, so the steps from one size to the next show the noise alone.
double noise_within(const std::vector<PointPair>& series, std::size_t at, std::size_t reach) {
  constexpr std::size_t kFewestSteps = 5;
  constexpr double kMedianStepPerDeviation = 0.954;
  std::vector<double> steps;
  for (std::size_t i = at - std::min(at, reach); i + 1 < series.size() && i < at + reach; ++i) {
    steps.push_back(std::abs(series[i + 1].shift() - series[i].shift()));
  }
  return steps.size() < kFewestSteps ? 0 : low_median(steps) / kMedianStepPerDeviation;
}

/// Small sizes are the noisier, which the near estimate shows; the far one is the steadier.
double noise_near(const std::vector<PointPair>& series, std::size_t at) {
  return std::min(
      std::max({noise_within(series, at, 5), noise_within(series, at, 30), series[at].error}),
      kMostNoise);
}

void find_bands(const std::vector<PointPair>& series, Change change, double tolerance,
                std::vector<Change>& changes) {
  const double least_shift = std::log1p(tolerance);
  const auto direction = [&](std::size_t i) {
    return series[i].shift() > least_shift ? 1 : series[i].shift() < -least_shift ? -1 : 0;
  };
  for (std::size_t first = 0, end = 0; first < series.size(); first = end) {
    double shift = 0;
    double variance = 0;
    std::size_t most = first;
    for (; end < series.size() && direction(end) == direction(first); ++end) {
      shift += series[end].shift();
      variance += std::pow(noise_near(series, end), 2);
      if (std::abs(series[end].shift()) > std::abs(series[most].shift())) most = end;
    }
    // The tolerance is also a floor for the noise, whose estimate can come out low by chance.
    const auto count = static_cast<double>(end - first);
    const double beyond = std::abs(shift) - (count * least_shift / 2);
    if (direction(first) == 0 || beyond < kSignificance * std::sqrt(variance)) continue;
    change.kind = shift > 0 ? Change::Kind::slower : Change::Kind::faster;
    change.from = series[first].bytes;
    change.to = series[end - 1].bytes;
    change.ratio = std::exp(shift / count);
    change.before = fmt::format("{:.2f} us", series[most].before.count());
    change.after = fmt::format("{:.2f} us", series[most].after.count());
    changes.push_back(change);
  }
}

using Rows = std::vector<const Measurement*>;

/// Compares the rows of one collective on one shape.
class JobComparison {
 public:
  JobComparison(const Rows& before, const Rows& after) {
    // An attribute tells series apart only if both sides state it, and agree on some value.
    const auto shared = [&](auto attribute) {
      std::set<std::remove_cvref_t<decltype(before[0]->*attribute)>> values;
      for (const Measurement* row : before) values.insert(row->*attribute);
      return std::ranges::any_of(after, [&](const Measurement* row) {
        return (row->*attribute).has_value() && values.contains(row->*attribute);
      });
    };
    const bool type = shared(&Measurement::type);
    const bool op = shared(&Measurement::op);
    const bool place = shared(&Measurement::in_place);
    for (const auto& [rows, side] : {std::pair(&before, 0), std::pair(&after, 1)}) {
      for (const Measurement* row : *rows) {
        std::string call;
        if (type && row->type) call += fmt::format(" {}", *row->type);
        if (op && row->op) call += fmt::format(" {}", *row->op);
        if (place && row->in_place) call += *row->in_place ? " in place" : " out of place";
        const Option option{choice_name(*row), row->channels};
        calls_[call][row->bytes.count][side][option].times.push_back(row->time);
      }
    }
  }

  /// Choices pair up by name. Where each side has just one at a size, or they have none in common,
  /// the best of each is compared: it is what the user gets.
  PairedSeries pairs(Comparison& totals) const {
    PairedSeries series;
    for (const auto& [call, sizes] : calls_) {
      for (const auto& [bytes, sides] : sizes) {
        const auto add = [&, size = Bytes{bytes}](const std::string& name, const Repeats& before,
                                                  const Repeats& after) {
          series[name].push_back(
              {size, before.typical(), after.typical(), std::hypot(before.error(), after.error())});
        };
        int paired = 0;
        for (const auto& [option, repeats] : sides[0]) {
          if (!sides[1].contains(option) || sides[0].size() + sides[1].size() == 2) continue;
          const std::string channels = option.second > 0 ? fmt::format(" x{}", option.second) : "";
          add(fmt::format("{}{}{}", option.first, channels, call), repeats, sides[1].at(option));
          ++paired;
        }
        if (paired == 0 && !sides[0].empty() && !sides[1].empty()) {
          add(call.empty() ? "" : call.substr(1), best(sides[0]).second, best(sides[1]).second);
          ++paired;
        }
        totals.unmatched += static_cast<int>(sides[0].size() + sides[1].size()) - (2 * paired);
      }
    }
    return series;
  }

  /// A winner that loses by less than the tolerance, on either side, has not been overtaken.
  void find_new_winners(const std::string& job, double tolerance,
                        std::vector<Change>& changes) const {
    std::set<std::tuple<std::uint64_t, std::uint64_t, std::string, std::string>> bands;
    for (const auto& [call, sizes] : calls_) {
      std::vector<Change> found;
      bool adjoins = false;
      for (const auto& [bytes, sides] : sizes) {
        if (sides[0].empty() || sides[1].empty()) continue;
        const std::string& was = best(sides[0]).first.first;
        const std::string& now = best(sides[1]).first.first;
        const bool moved = was != "default" && now != "default" &&
                           beaten(sides[1], was, tolerance) && beaten(sides[0], now, tolerance);
        if (moved && !(adjoins && found.back().before == was && found.back().after == now)) {
          found.push_back({.from = {bytes}, .before = was, .after = now});
        }
        if (moved) found.back().to = {bytes};
        adjoins = moved;
      }
      for (const Change& band : found)
        bands.emplace(band.from.count, band.to.count, band.before, band.after);
    }
    for (const auto& [from, to, was, now] : bands) {
      changes.push_back({Change::Kind::winner, job, "", {from}, {to}, std::nullopt, was, now});
    }
  }

 private:
  using Option = std::pair<std::string, int>;  ///< a choice's name and its channels
  using Options = std::map<Option, Repeats>;

  /// The library's own choice is the best only if there is no other.
  static const Options::value_type& best(const Options& options) {
    return *std::ranges::min_element(options, {}, [](const Options::value_type& entry) {
      return std::pair(entry.first.first == "default", entry.second.typical());
    });
  }

  static bool beaten(const Options& options, const std::string& choice, double tolerance) {
    const Time limit = best(options).second.typical() * (1 + (tolerance / 2));
    return std::ranges::none_of(options, [&](const Options::value_type& entry) {
      return entry.first.first == choice && entry.second.typical() <= limit;
    });
  }

  std::map<std::string, std::map<std::uint64_t, std::array<Options, 2>>> calls_;
};

void judge(const std::string& job, const PairedSeries& all, double tolerance, Comparison& result) {
  for (const auto& [name, series] : all) {
    find_bands(series, {.job = job, .series = name}, tolerance, result.changes);
    for (const PointPair& point : series) {
      result.ratio *= std::exp((point.shift() - std::log(result.ratio)) / ++result.compared);
    }
  }
}

void compare_collectives(const Dataset& before, const Dataset& after, double tolerance,
                         Comparison& result) {
  std::map<std::tuple<Collective, int, int>, std::array<Rows, 2>> jobs;
  for (const auto& [dataset, side] : {std::pair(&before, 0), std::pair(&after, 1)}) {
    for (const Measurement& row : dataset->rows) {
      const bool wrong = row.wrong.value_or(0) > 0;
      if (wrong && side == 1) {
        result.changes.push_back({Change::Kind::wrong, job_name(row), choice_name(row), row.bytes,
                                  row.bytes, std::nullopt, "",
                                  fmt::format("{} wrong", *row.wrong)});
      }
      if (wrong || row.bytes == 0_B || row.time <= Time{0}) continue;
      jobs[{row.collective, row.nodes, row.ranks}][side].push_back(&row);
    }
  }
  for (const auto& [key, sides] : jobs) {
    const std::string job = job_name(*sides[sides[0].empty() ? 1 : 0][0]);
    const JobComparison comparison(sides[0], sides[1]);
    judge(job, comparison.pairs(result), tolerance, result);
    comparison.find_new_winners(job, tolerance, result.changes);
  }
}

void compare_transfers(const Dataset& before, const Dataset& after, double tolerance,
                       Comparison& result) {
  std::map<std::pair<std::string, std::uint64_t>, std::array<Repeats, 2>> points;
  for (const auto& [dataset, side] : {std::pair(&before, 0), std::pair(&after, 1)}) {
    for (const TimedTransfer& copy : dataset->transfers) {
      const std::string name = fmt::format(
          "{} to {}, {}{}, {}", endpoint_name(copy.from), endpoint_name(copy.to), copy.executor,
          copy.sub_executors > 0 ? fmt::format(" x{}", copy.sub_executors) : "", copy.load);
      if (copy.wrong.value_or(0) == 0) {
        points[{name, copy.bytes.count}][side].times.push_back(copy.time);
      } else if (side == 1) {
        result.changes.push_back({Change::Kind::wrong, "transfers", name, copy.bytes, copy.bytes,
                                  std::nullopt, "", fmt::format("{} wrong", *copy.wrong)});
      }
    }
  }
  PairedSeries series;
  for (const auto& [key, sides] : points) {
    if (sides[0].times.empty() || sides[1].times.empty()) {
      ++result.unmatched;
      continue;
    }
    series[key.first].push_back({{key.second},
                                 sides[0].typical(),
                                 sides[1].typical(),
                                 std::hypot(sides[0].error(), sides[1].error())});
  }
  judge("transfers", series, tolerance, result);
}

}  // namespace

Comparison compare(const Dataset& before, const Dataset& after, double tolerance) {
  Comparison result;
  compare_collectives(before, after, tolerance, result);
  compare_transfers(before, after, tolerance, result);
  if (result.compared == 0 && result.changes.empty()) {
    throw BadInput("nothing to compare: no collective, job shape and size is in both datasets");
  }
  return result;
}

}  // namespace lockstep::tuner
