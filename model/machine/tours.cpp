#include "model/machine/tours.hpp"

#include <algorithm>
#include <numeric>

#include "base/hash.hpp"

namespace lockstep {
namespace {

constexpr int kMaxTours = 16;
constexpr int kPackingAttempts = 200;
constexpr int kExtensionsPerTour = 2000;

/// Takes tours out of a graph, one randomised depth-first search at a time.
class TourSearch {
 public:
  TourSearch(LinkWidths unused, int seed) : unused_(std::move(unused)), random_(seed) {}

  std::vector<Tour> take(int wanted) {
    std::vector<Tour> tours;
    while (std::ssize(tours) < wanted) {
      tour_ = {0};
      extensions_left_ = kExtensionsPerTour;
      if (!complete_tour()) break;
      for (int i = 0; i < size(); ++i) --unused_[tour_[i]][tour_[(i + 1) % size()]];
      tours.push_back(tour_);
    }
    return tours;
  }

 private:
  int size() const { return static_cast<int>(unused_.size()); }

  bool complete_tour() {
    const int last = tour_.back();
    if (std::ssize(tour_) == size()) return unused_[last][0] > 0;
    random_ = scramble(random_);
    const auto first = static_cast<int>(random_ % size());
    for (int i = 0; i < size(); ++i) {
      const int next = (first + i) % size();
      if (unused_[last][next] == 0 || std::ranges::count(tour_, next) != 0) continue;
      if (--extensions_left_ < 0) return false;
      tour_.push_back(next);
      if (complete_tour()) return true;
      tour_.pop_back();
    }
    return false;
  }

  LinkWidths unused_;
  std::uint64_t random_;
  Tour tour_;
  int extensions_left_ = 0;
};

/// Every tour leaves every vertex once.
int most_tours(const LinkWidths& widths) {
  int most = kMaxTours;
  for (const auto& row : widths) most = std::min(most, std::accumulate(row.begin(), row.end(), 0));
  return most;
}

std::vector<Tour> pack_tours(const LinkWidths& widths) {
  const int most = most_tours(widths);
  std::vector<Tour> best;
  for (int attempt = 0; attempt < kPackingAttempts && std::ssize(best) < most; ++attempt) {
    std::vector<Tour> tours = TourSearch(widths, attempt).take(most);
    if (tours.size() > best.size()) best = std::move(tours);
  }
  return best;
}

}  // namespace

std::vector<Tour> balanced_tours(const LinkWidths& widths) {
  std::vector<Tour> once = pack_tours(widths);
  if (once.empty() || std::ssize(once) == most_tours(widths)) return once;
  LinkWidths doubled = widths;
  for (auto& row : doubled) {
    for (int& width : row) width *= 2;
  }
  std::vector<Tour> twice = pack_tours(doubled);
  return twice.size() > 2 * once.size() ? twice : once;
}

}  // namespace lockstep
