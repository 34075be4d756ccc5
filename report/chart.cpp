#include "report/chart.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/text.hpp"
#include "report/markup.hpp"

namespace lockstep::report {
namespace {

constexpr double kChartWidth = 520;
constexpr double kChartHeight = 300;
constexpr double kChartLeft = 54;
constexpr double kChartRight = kChartWidth - 24;
constexpr double kChartTop = 10;
constexpr double kChartBottom = kChartHeight - 24;

struct Extent {
  double low = HUGE_VAL;
  double high = 0;

  void cover(double value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
};

std::string chart_grid(const Axis& across, const Axis& up) {
  std::string markup;
  const auto rule = [&](double x1, double y1, double x2, double y2) {
    markup +=
        fmt::format(R"(<path class="grid" d="M{:.1f} {:.1f}L{:.1f} {:.1f}"/>)", x1, y1, x2, y2);
  };
  for (const double tick : across.ticks()) {
    rule(across.at(tick), kChartTop, across.at(tick), kChartBottom);
    markup += label_at(across.at(tick), kChartBottom + 17, "middle", across.label(tick));
  }
  for (const double tick : up.ticks()) {
    rule(kChartLeft, up.at(tick), kChartRight, up.at(tick));
    markup += label_at(kChartLeft - 8, up.at(tick) + 4, "end", up.label(tick));
  }
  return markup;
}

std::string trace_markup(const Series& trace, const Axis& across, const Axis& up, bool cloud) {
  std::string line;
  std::string dots;
  const double radius = trace.stroke == Layer::Stroke::dots || trace.points.size() == 1 ? 3 : 2;
  const bool marked =
      trace.points.size() == 1 || (trace.stroke != Layer::Stroke::dashed && !trace.name.empty());
  for (const auto [x, y] : trace.points) {
    line += fmt::format("{:.1f},{:.1f} ", across.at(x), up.at(y));
    if (!marked) continue;
    dots += fmt::format(
        R"(<circle class="dot{}" cx="{:.1f}" cy="{:.1f}" r="{}"><title>{}: {}, {}</title></circle>)",
        cloud ? " cloud" : "", across.at(x), up.at(y), radius, escaped(trace.name), across.label(x),
        up.label(y));
  }
  if (trace.shaded) {
    dots = fmt::format(R"(<polygon class="range" points="{}"><title>{}</title></polygon>)", line,
                       escaped(trace.name));
  } else if (trace.stroke != Layer::Stroke::dots) {
    dots.insert(0, fmt::format(R"(<polyline class="line{}" points="{}"/>)",
                               trace.stroke == Layer::Stroke::dashed ? " dashed" : "", line));
  }
  return fmt::format("<g class=\"{}\">{}</g>\n", trace.colour, dots);
}

}  // namespace

Axis::Axis(Scale scale, double low, double high, double start, double end)
    : scale_(scale), low_(low), high_(high), start_(start), end_(end) {
  constexpr double kMostTicks = 7;
  if (scale == Scale::gb_per_s) {
    double step = std::pow(10, std::floor(std::log10(high / kMostTicks)));
    for (const double factor : {2.0, 2.5, 2.0}) step *= high / step > kMostTicks ? factor : 1;
    const int steps = static_cast<int>(std::ceil(high / step));
    for (int i = 0; i <= steps; ++i) ticks_.push_back(step * i);
    low_ = 0;
    high_ = ticks_.back();
    return;
  }
  const double base = scale == Scale::bytes ? 2 : 10;
  const auto power = [&](double value) { return std::log2(value) / std::log2(base); };
  const int first = static_cast<int>(std::floor(power(low)));
  const int last = std::max(first + 1, static_cast<int>(std::ceil(power(high))));
  const int stride = static_cast<int>(std::ceil((last - first) / (kMostTicks + 2)));
  for (int i = first; i <= last; ++i) {
    if (i % stride == 0) ticks_.push_back(std::pow(base, i));
  }
  low_ = std::pow(base, first);
  high_ = std::pow(base, last);
}

double Axis::at(double value) const {
  const double share =
      scale_ == Scale::gb_per_s ? value / high_ : std::log(value / low_) / std::log(high_ / low_);
  return start_ + (share * (end_ - start_));
}

std::string Axis::label(double value) const {
  if (scale_ == Scale::bytes) return short_size(value);
  if (scale_ == Scale::gb_per_s) return fmt::format("{:.4g}", value);
  if (value >= 1e6) return fmt::format("{:.4g} s", value / 1e6);
  return value >= 1e3 ? fmt::format("{:.4g} ms", value / 1e3) : fmt::format("{:.4g} µs", value);
}

std::string legend(const std::vector<Series>& traces) {
  std::string markup;
  std::set<std::string_view> listed{""};
  for (const Series& trace : traces) {
    if (!listed.insert(trace.name).second) continue;
    const std::string sample =
        trace.shaded ? R"(<rect class="range" width="22" height="10"/>)"
        : trace.stroke == Layer::Stroke::dots
            ? R"(<circle class="dot" cx="15" cy="5" r="4"/>)"
            : fmt::format(
                  R"(<path class="line{}" d="M0 5H22"/>)",
                  trace.stroke == Layer::Stroke::dashed && trace.points.empty() ? " dashed" : "");
    markup += fmt::format(R"(<span><svg class="{}" viewBox="0 0 22 10">{}</svg>{}</span>)",
                          trace.colour, sample, escaped(trace.name));
  }
  return fmt::format("<div class=\"legend\">{}</div>", markup);
}

std::string chart(std::string_view title, Scale x, Scale y, const std::vector<Series>& traces) {
  Extent wide;
  Extent tall;
  for (const Series& trace : traces) {
    for (const Series::Point point : trace.points) {
      wide.cover(point.x);
      (x == y ? wide : tall).cover(point.y);
    }
  }
  if (wide.high == 0) return "";
  if (x == y) tall = wide;
  const Axis across(x, wide.low, wide.high, kChartLeft, kChartRight);
  const Axis up(y, tall.low, tall.high, kChartBottom, kChartTop);

  std::string markup = chart_grid(across, up);
  if (x == y) {
    markup += fmt::format(R"(<path class="line dashed plain" d="M{} {}L{} {}"/>)", kChartLeft,
                          kChartBottom, kChartRight, kChartTop);
  }
  for (const Series& trace : traces) markup += trace_markup(trace, across, up, x == y);
  return card(title, drawing(kChartWidth, kChartHeight, title, markup) + legend(traces), false);
}

}  // namespace lockstep::report
