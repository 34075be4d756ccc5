// Line and scatter charts, as SVG.
#pragma once

#include <string>
#include <vector>

#include "report/report.hpp"

namespace lockstep::report {

enum class Scale : std::uint8_t {
  bytes,         ///< logarithmic, with ticks at powers of two
  microseconds,  ///< logarithmic, with ticks at powers of ten
  gb_per_s,      ///< linear, from 0
};

/// Maps values to positions between `start` and `end`.
class Axis {
 public:
  /// Covers at least `low` to `high`.
  Axis(Scale scale, double low, double high, double start, double end);

  double at(double value) const;
  const std::vector<double>& ticks() const { return ticks_; }
  std::string label(double value) const;

 private:
  Scale scale_;
  double low_;
  double high_;
  double start_;
  double end_;
  std::vector<double> ticks_;
};

struct Series {
  struct Point {
    double x;
    double y;
  };

  std::string name;    ///< empty to stay out of the legend
  std::string colour;  ///< a class of the style
  Layer::Stroke stroke = Layer::Stroke::solid;
  std::vector<Point> points;  ///< may be empty, for an entry in the legend alone
  bool shaded = false;        ///< the points go round an area, which is filled
};

/// The chart and its legend. Where both scales are the same, so are the axes, and the diagonal is
/// drawn.
std::string chart(std::string_view title, Scale x, Scale y, const std::vector<Series>& traces);

std::string legend(const std::vector<Series>& traces);

}  // namespace lockstep::report
