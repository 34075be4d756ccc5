// Suspects are convicted greedily, from the widest to the narrowest. A conviction takes its
// readings out of the other suspects' records, so the partners of a slow NIC go free.
#include "probe/diagnosis.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/plural.hpp"
#include "probe/scores.hpp"
#include "probe/suspects.hpp"
#include "tuner/data/statistics.hpp"

namespace lockstep::probe {
namespace {

using tuner::low_median;

/// The least share of a suspect's readings that must be slow. Noise may hide the rest.
constexpr double kGuiltyShare = 0.8;
/// A reading with a higher score is never called slow.
constexpr double kLeastClearScore = 0.96;

class Diagnoser {
 public:
  Diagnoser(Scores scores, const Site& site, double tolerance)
      : site_(site),
        finder_(site.machine),
        tolerance_(tolerance),
        evidence_(std::move(scores.evidence)),
        shortfalls_(std::move(scores.shortfalls)) {
    for (int i = 0; i < std::ssize(evidence_); ++i) {
      for (const Suspect& suspect : finder_.suspects_in(evidence_[i].reading->transfer)) {
        records_[suspect].evidence.push_back(i);
      }
    }
  }

  std::vector<Finding> judge() && {
    convict_fabric();
    convict(Kind::node, Kind::node, 1 - tolerance_);
    // Where one of two nodes is slow, so is every transfer between them.
    if (!findings_.empty()) shortfalls_.clear();
    convict(Kind::nic, Kind::numa, 1 - tolerance_);
    // A link has few readings, so it takes more than the largest deviation that noise would give.
    const double bar = std::min(
        1 - tolerance_, std::exp(-noise() * (std::sqrt(2 * std::log(evidence_.size() + 1)) + 2)));
    convict(Kind::path, Kind::memory, bar);
    for (int i = 0; i < std::ssize(evidence_); ++i) {
      const Transfer& transfer = evidence_[i].reading->transfer;
      if (!is_open(i) || evidence_[i].score >= bar) continue;
      blame(fmt::format("the path from {} to {}", endpoint_name(transfer.from()),
                        endpoint_name(transfer.to())),
            {i});
    }
    // A missed floor is evidence in itself, so a device that misses one need only stand out from
    // the noise.
    floor_needed_ = true;
    convict(Kind::nic, Kind::memory, std::min(kLeastClearScore, std::exp(-2 * noise())));
    if (!shortfalls_.empty()) {
      findings_.push_back(
          {site_.nodes.size() == 1 ? suspect_name({Kind::node, 0}, site_) : "every node",
           fmt::format("reaches {:.0f}% of the rates expected of {}, even at its best",
                       100 * low_median(shortfalls_), site_.machine.name)});
    }
    return std::move(findings_);
  }

 private:
  using Kind = Suspect::Kind;
  using Way = Suspect::Way;

  struct Record {
    std::vector<int> evidence;
    int open = 0;  ///< of those, the ones that nothing explains yet
    int slow = 0;  ///< of the open ones

    bool guilty() const { return slow > 0 && slow >= kGuiltyShare * open; }
    double weight() const { return slow - (open - slow) * kGuiltyShare / (1 - kGuiltyShare); }
  };

  bool is_open(int evidence) const { return evidence_[evidence].reading->culprit < 0; }

  std::vector<int> open_in(const Record& record) const {
    std::vector<int> open;
    std::ranges::copy_if(record.evidence, std::back_inserter(open),
                         [this](int i) { return is_open(i); });
    return open;
  }

  /// The standard deviation of the open scores' logarithms, from their median deviation.
  double noise() const {
    std::vector<double> deviations;
    for (int i = 0; i < std::ssize(evidence_); ++i) {
      if (is_open(i) && evidence_[i].score > 0)
        deviations.push_back(std::abs(std::log(evidence_[i].score)));
    }
    constexpr double kMost = 0.1;  // beyond it, faults are being taken for noise
    return deviations.empty() ? 0 : std::min(1.4826 * low_median(deviations), kMost);
  }

  /// Whether the node has several devices of that kind, and all are guilty.
  bool all_guilty(Kind kind, int node) const {
    int devices = 0;
    const auto end = records_.lower_bound({kind, node + 1});
    for (auto entry = records_.lower_bound({kind, node}); entry != end; ++entry) {
      const auto& [suspect, record] = *entry;
      if (suspect.way != Way::both || record.open == 0) continue;
      if (!record.guilty()) return false;
      ++devices;
    }
    return devices > 1;
  }

  bool has_case(const Suspect& suspect, const Record& record) const {
    if (floor_needed_) {
      const auto misses = [&](int i) { return is_open(i) && evidence_[i].reading->misses_floor(); };
      return record.guilty() && record.slow > 1 && std::ranges::any_of(record.evidence, misses);
    }
    if (suspect.kind == Kind::node) {
      return site_.nodes.size() > 1 &&
             (all_guilty(Kind::nic, suspect.node) || all_guilty(Kind::gpu, suspect.node));
    }
    // A device is not blamed on one reading, but for a NIC that has no other.
    const bool lone_nic =
        suspect.kind == Kind::nic && suspect.way == Way::both && record.evidence.size() == 1;
    return record.guilty() && (suspect.kind >= Kind::path || record.slow > 1 || lone_nic);
  }

  /// A fabric that is narrower than the machine file says slows much of the traffic between nodes,
  /// at every node, while each NIC still reaches its rate with some partner.
  void convict_fabric() {
    constexpr std::size_t kFewestNodes = 3;
    std::vector<int> slow;
    std::size_t crossing = 0;
    std::set<int> struck_nodes;
    std::map<std::pair<tuner::TransferEnd, Way>, bool> cleared;
    for (int i = 0; i < std::ssize(evidence_); ++i) {
      const Reading& reading = *evidence_[i].reading;
      const tuner::TransferEnd from = reading.transfer.from();
      const tuner::TransferEnd to = reading.transfer.to();
      if (reading.transfer.engine != Engine::nic || from == to) continue;
      const bool fast = evidence_[i].score >= 1 - tolerance_;
      cleared[{from, Way::out}] |= fast;
      cleared[{to, Way::in}] |= fast;
      if (from.node == to.node) continue;
      ++crossing;
      if (fast || !reading.sound()) continue;
      slow.push_back(i);
      struck_nodes.insert({from.node, to.node});
    }
    if (site_.nodes.size() < kFewestNodes || struck_nodes.size() < site_.nodes.size() ||
        4 * slow.size() < crossing ||
        !std::ranges::all_of(cleared, [](const auto& nic) { return nic.second; })) {
      return;
    }
    blame("the fabric between the nodes", slow);
    findings_.back().symptom += ", while each NIC reaches its own rate with some partner";
  }

  void convict(Kind first, Kind last, double bar) {
    std::vector<const std::pair<const Suspect, Record>*> accused;
    for (auto& entry : records_) {
      Record& record = entry.second;
      record.open = record.slow = 0;
      for (const int i : record.evidence) count(record, i, bar, is_open(i) ? 1 : 0);
      if (entry.first.kind >= first && entry.first.kind <= last && record.slow > 0)
        accused.push_back(&entry);
    }
    while (true) {
      std::erase_if(accused, [](const auto* entry) { return entry->second.slow == 0; });
      const std::pair<const Suspect, Record>* worst = nullptr;
      for (const auto* entry : accused) {
        if ((worst == nullptr || entry->second.weight() > worst->second.weight()) &&
            has_case(entry->first, entry->second))
          worst = entry;
      }
      if (worst == nullptr) return;
      std::vector<int> explained = open_in(worst->second);
      if (worst->first.kind == Kind::node)
        std::erase_if(explained, [&](int i) { return evidence_[i].score >= bar; });
      std::vector<std::string> names;
      for (const auto* entry : accused) {
        const auto& [suspect, record] = *entry;
        const bool alike =
            suspect.way == worst->first.way && record.evidence == worst->second.evidence;
        if (alike) names.push_back(suspect_name(suspect, site_));
      }
      const double factor = blame(fmt::format("{}", fmt::join(names, " or ")), explained);
      if (names.size() == 1) {
        findings_.back().fault = planting(worst->first, factor);
        findings_.back().part = as_degraded(worst->first, site_, factor);
      }
      for (const int i : explained) {
        for (const Suspect& suspect : finder_.suspects_in(evidence_[i].reading->transfer))
          count(records_.at(suspect), i, bar, -1);
      }
    }
  }

  void count(Record& record, int evidence, double bar, int change) const {
    record.open += change;
    if (evidence_[evidence].score < bar) record.slow += change;
  }

  /// Returns the median score.
  double blame(std::string culprit, const std::vector<int>& explained) {
    std::vector<double> scores;
    scores.reserve(explained.size());
    const Outcome* unsound = nullptr;
    for (const int i : explained) {
      Reading& reading = *evidence_[i].reading;
      reading.culprit = static_cast<int>(findings_.size());
      scores.push_back(evidence_[i].score);
      if (!reading.sound() && unsound == nullptr) unsound = &reading.outcome;
    }
    const double factor = low_median(scores);
    const std::string where = counted(scores.size(), "transfer");
    findings_.push_back(
        {std::move(culprit),
         factor > 0 ? fmt::format("runs at {:.0f}% of the usual rate, in {}", 100 * factor, where)
         : unsound->failure.empty() ? fmt::format("delivers wrong data, in {}", where)
                                    : fmt::format("fails, in {}: {}", where, unsound->failure)});
    return factor;
  }

  const Site& site_;
  SuspectFinder finder_;
  double tolerance_;
  std::vector<ScoredReading> evidence_;
  std::vector<double> shortfalls_;
  std::map<Suspect, Record> records_;
  std::vector<Finding> findings_;
  bool floor_needed_ = false;
};

}  // namespace

std::vector<Finding> diagnose(std::span<Series> series, const Site& site, double tolerance) {
  return Diagnoser(scores_of(series, site, tolerance), site, tolerance).judge();
}

}  // namespace lockstep::probe
