#include "tuner/data/outliers.hpp"

#include <map>
#include <tuple>

#include "tuner/data/statistics.hpp"

namespace lockstep::tuner {
namespace {

constexpr double kStallFactor = 4;
/// Where all repeats of a size agree. Published sweeps really do lose 7 times at a badly placed
/// threshold; their stalls cost 15 times and more.
constexpr double kRepeatedStallFactor = 10;
constexpr double kSpikeFactor = 2.5;
/// A machine's rates are those that copies reach, which a faster system of its kind may pass.
constexpr double kLinkMargin = 1.4;

/// What one GPU can take in from the `peers` other GPUs of its node that the job uses.
Rate gpu_intake(const Machine& machine, int peers) {
  if (machine.interconnect == Interconnect::pcie) return machine.performance.pcie_rate;
  if (machine.interconnect == Interconnect::nvswitch) return machine.performance.gpu_link_rate;
  std::vector<int> widths;
  for (const GpuLink& link : machine.links) {
    if (link.to == 0) widths.push_back(link.width);
  }
  std::ranges::sort(widths, std::greater{});
  int width = 0;
  for (int i = 0; i < std::min<int>(peers, static_cast<int>(widths.size())); ++i)
    width += widths[i];
  return width > 0 ? machine.performance.gpu_link_rate * width : machine.performance.pcie_rate;
}

/// The highest bus bandwidth that any algorithm could show. Empty if the machine sets no bound.
std::optional<Rate> bus_ceiling(const Measurement& row, const Machine& machine) {
  const int local = (row.ranks + row.nodes - 1) / row.nodes;
  if (local > std::ssize(machine.gpus)) return std::nullopt;  // partitions share a GPU's memory
  // A switch that reduces halves an all-reduce's traffic.
  const bool in_network =
      machine.interconnect == Interconnect::nvswitch && row.collective == Collective::allreduce;
  const Rate inside = gpu_intake(machine, local - 1) * (in_network ? 2 : 1);
  if (row.nodes == 1) return inside;

  Rate nics;
  for (const Nic& nic : machine.nics) nics.bytes_per_s += nic.rate.bytes_per_s;
  if (machine.nics.empty()) return std::nullopt;
  const bool exchange =
      row.collective == Collective::alltoall || row.collective == Collective::alltoallv;
  const double crossing = bus_factor(row.collective, row.nodes) * (exchange ? local : 1);
  const Rate between = nics * (bus_factor(row.collective, row.ranks) / crossing);
  return std::min(between, Rate{inside.bytes_per_s + nics.bytes_per_s / local});
}

/// The rows of one sweep, which differ only in size, placement and repeat.
class SweepRows {
 public:
  SweepRows(std::span<const Measurement> rows, const std::vector<std::size_t>& members) {
    std::map<std::uint64_t, std::vector<Time>> times;
    for (const std::size_t i : members) times[rows[i].bytes.count].push_back(rows[i].time);
    for (const auto& [bytes, repeats] : times) {
      points_.push_back({{bytes}, low_median(repeats), repeats.size() > 1});
    }

    quickest_from_.resize(points_.size());
    for (std::size_t i = points_.size(); i-- > 0;) {
      const bool best = i + 1 == points_.size() || points_[i].time < quickest_from_[i + 1].time;
      quickest_from_[i] = best ? points_[i] : quickest_from_[i + 1];
    }
    fastest_ = points_;
    std::ranges::sort(fastest_, std::greater{}, &Point::rate);
  }

  /// Why the row is too fast to believe, going by the other sizes.
  std::optional<std::string> spike(const Measurement& row) const {
    if (points_.size() < 4) return std::nullopt;
    const std::size_t at = position(row);
    const Rate rate = row.algorithm_bandwidth();
    // The second fastest of the other sizes, so that two spikes do not hide each other.
    const bool near_top = fastest_[0].bytes == row.bytes || fastest_[1].bytes == row.bytes;
    const Point rival = fastest_[near_top ? 2 : 1];
    if (rate < rival.rate() * kSpikeFactor) return std::nullopt;
    if (at + 1 < points_.size()) {
      if (rate < points_[at + 1].rate() * kSpikeFactor) return std::nullopt;
    } else {
      // Bandwidth may still be climbing at the last size, but time may not fall.
      const bool saturated = points_[at - 1].rate() < points_[at - 2].rate() * 1.25;
      const bool falls = row.time * 1.5 < std::min(points_[at - 1].time, points_[at - 2].time);
      if (!saturated && !falls) return std::nullopt;
    }
    return fmt::format("{:.4g} GB/s at {}, where the sweep otherwise reaches {:.4g} GB/s",
                       rate.gb_per_s(), readable(row.bytes), rival.rate().gb_per_s());
  }

  std::optional<std::string> stall(const Measurement& row) const {
    const std::size_t at = position(row);
    const auto against = [&](Point other) {
      return fmt::format("{:.6g} us at {}, where {} takes {:.4g} us", row.time.count(),
                         readable(row.bytes), readable(other.bytes), other.time.count());
    };
    const bool confirmed = points_[at].repeated && row.time < points_[at].time * 1.25;
    const double factor = confirmed ? kRepeatedStallFactor : kStallFactor;
    if (row.time > quickest_from_[at].time * factor) return against(quickest_from_[at]);
    // Time grows no faster than size. A slowdown that the next size shares is no stall.
    const bool recovers = at + 1 == points_.size() || points_[at + 1].time < row.time;
    if (at > 0 && recovers && row.algorithm_bandwidth() * factor < points_[at - 1].rate()) {
      return against(points_[at - 1]);
    }
    return std::nullopt;
  }

 private:
  struct Point {
    Bytes bytes;
    Time time;
    bool repeated;

    Rate rate() const { return bytes / time; }
  };

  std::size_t position(const Measurement& row) const {
    return std::ranges::lower_bound(points_, row.bytes, std::less{}, &Point::bytes) -
           points_.begin();
  }

  std::vector<Point> points_;         ///< by size
  std::vector<Point> quickest_from_;  ///< for each size, the quickest of it and the larger ones
  std::vector<Point> fastest_;        ///< by bandwidth
};

std::optional<Flagged> defect_alone(const Measurement& row, const Machine* machine) {
  if (row.wrong.value_or(0) > 0) {
    return Flagged{row, Defect::wrong, fmt::format("{} at {}", *row.wrong, readable(row.bytes))};
  }
  if (row.time <= Time{0}) {
    return Flagged{row, Defect::impossible, fmt::format("no time at {}", readable(row.bytes))};
  }
  const std::optional<Rate> ceiling =
      machine != nullptr && row.ranks > 1 ? bus_ceiling(row, *machine) : std::nullopt;
  if (!ceiling || row.bus_bandwidth() <= *ceiling * kLinkMargin) return std::nullopt;
  return Flagged{row, Defect::impossible,
                 fmt::format("a bus bandwidth of {:.4g} GB/s at {}, where the links of {} carry "
                             "{:.4g} GB/s",
                             row.bus_bandwidth().gb_per_s(), readable(row.bytes), machine->name,
                             ceiling->gb_per_s())};
}

auto sweep_key(const Measurement& row, int channels) {
  return std::tuple(row.collective, row.ranks, row.nodes, row.algorithm, row.variant, row.protocol,
                    channels, row.type, row.op, std::string_view(row.gpu), row.origin,
                    std::string_view(row.foreign_algorithm));
}

}  // namespace

std::string Flagged::message() const {
  return fmt::format("{}: {}: {}", row.source.where(), defect, evidence);
}

std::vector<int> forced_channels(std::span<const Measurement> rows) {
  std::map<decltype(sweep_key(rows[0], 0)), std::vector<std::size_t>> sweeps;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (rows[i].channels > 0) sweeps[sweep_key(rows[i], 0)].push_back(i);
  }
  std::vector<int> forced(rows.size());
  for (const auto& [key, members] : sweeps) {
    std::map<Bytes, int> by_size;
    bool swept = false;
    bool constant = true;
    for (const std::size_t i : members) {
      const int channels = rows[i].channels;
      swept |= by_size.try_emplace(rows[i].bytes, channels).first->second != channels;
      constant &= channels == rows[members.front()].channels;
    }
    for (const std::size_t i : members) forced[i] = swept || constant ? rows[i].channels : 0;
  }
  return forced;
}

FilteredRows filter_outliers(std::span<const Measurement> rows, const Machine* machine,
                             bool keep_foreign) {
  const auto fits = [&](const Measurement& row) {
    return row.bytes > 0_B && (keep_foreign || row.foreign_algorithm.empty());
  };
  const std::vector<int> channels = forced_channels(rows);
  std::map<std::size_t, Flagged> flagged;
  std::map<decltype(sweep_key(rows[0], 0)), std::vector<std::size_t>> sweeps;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (!fits(rows[i])) continue;
    if (std::optional<Flagged> defect = defect_alone(rows[i], machine)) {
      flagged.emplace(i, std::move(*defect));
    } else if (rows[i].ranks > 1) {  // one rank copies out of place, and does nothing in place
      sweeps[sweep_key(rows[i], channels[i])].push_back(i);
    }
  }

  // Spikes go first: one left in would make the sizes below it look like stalls.
  for (auto& [key, members] : sweeps) {
    for (const Defect defect : {Defect::impossible, Defect::stall}) {
      const SweepRows sweep(rows, members);
      std::erase_if(members, [&](std::size_t i) {
        const auto evidence = defect == Defect::stall ? sweep.stall(rows[i]) : sweep.spike(rows[i]);
        if (evidence) flagged.emplace(i, Flagged{rows[i], defect, *evidence});
        return evidence.has_value();
      });
    }
  }

  FilteredRows result;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (fits(rows[i]) && !flagged.contains(i)) result.kept.push_back(rows[i]);
  }
  for (auto& [i, row] : flagged) result.flagged.push_back(std::move(row));
  return result;
}

}  // namespace lockstep::tuner
