#include <algorithm>
#include <cmath>
#include <numeric>

#include "report/markup.hpp"
#include "tuner/data/statistics.hpp"

namespace lockstep::report {
namespace {

constexpr std::size_t kMostHeatCells = 128;  ///< along one side
constexpr double kHeatWidth = 1100;
constexpr double kHeatMargin = 116;

/// From dark red through amber to pale green, so that the slow cells stand out, in grey too.
std::string heat_colour(double share) {
  constexpr std::array<std::array<double, 3>, 5> kStops{
      {{96, 16, 48}, {190, 50, 50}, {234, 134, 58}, {242, 205, 120}, {196, 230, 208}}};
  const double position = std::clamp(share, 0.0, 0.9999) * (kStops.size() - 1);
  const auto stop = static_cast<std::size_t>(position);
  std::string colour = "#";
  for (std::size_t i = 0; i < 3; ++i) {
    const double value = std::lerp(kStops[stop][i], kStops[stop + 1][i], std::fmod(position, 1));
    colour += fmt::format("{:02x}", static_cast<int>(value));
  }
  return colour;
}

/// The rows or the columns of a map, and the cells that are drawn for them.
struct HeatAxis {
  const std::vector<std::string>& names;
  std::vector<double> means;  ///< of each one's values; infinite if it has none
  std::size_t block;          ///< names to a cell

  std::size_t cells() const { return (names.size() + block - 1) / block; }
};

HeatAxis heat_axis(const HeatMap& map, bool of_rows, std::size_t block) {
  const std::vector<std::string>& names = of_rows ? map.rows : map.columns;
  HeatAxis axis{names, std::vector<double>(names.size()), block};
  std::vector<double> counts(names.size());
  for (std::size_t i = 0; i < map.cells.size(); ++i) {
    const std::size_t line = of_rows ? i / map.columns.size() : i % map.columns.size();
    axis.means[line] += map.cells[i].value_or(0);
    counts[line] += map.cells[i] ? 1 : 0;
  }
  for (std::size_t i = 0; i < names.size(); ++i) {
    axis.means[i] = counts[i] > 0 ? axis.means[i] / counts[i] : HUGE_VAL;
  }
  return axis;
}

/// For each cell that is drawn, the position in `map.cells` of its lowest value.
std::vector<std::optional<std::size_t>> lowest_in_blocks(const HeatMap& map, const HeatAxis& rows,
                                                         const HeatAxis& columns) {
  std::vector<std::optional<std::size_t>> lowest(rows.cells() * columns.cells());
  for (std::size_t i = 0; i < map.cells.size(); ++i) {
    std::optional<std::size_t>& cell =
        lowest[(i / map.columns.size() / rows.block * columns.cells()) +
               (i % map.columns.size() / columns.block)];
    if (map.cells[i] && (!cell || map.cells[i] < map.cells[*cell])) cell = i;
  }
  return lowest;
}

struct HeatLabel {
  double position;  ///< in cells
  std::string_view text;
  bool weak;
};

/// Where there is no room for all names, those of weak devices come first. Labels keep `gap`
/// cells apart.
std::vector<HeatLabel> heat_labels(const HeatAxis& axis, double gap) {
  constexpr double kWeakShare = 0.9;
  const auto block = static_cast<double>(axis.block);
  const bool crowded = gap * block > 1;
  const double usual = tuner::low_median(axis.means);
  std::vector<std::size_t> order(axis.names.size());
  std::iota(order.begin(), order.end(), 0);
  const auto is_weak = [&](std::size_t i) { return crowded && axis.means[i] < kWeakShare * usual; };
  std::ranges::sort(order, {}, [&](std::size_t i) {
    return std::pair(is_weak(i) ? axis.means[i] : HUGE_VAL, i);
  });

  std::vector<HeatLabel> labels;
  for (const std::size_t i : order) {
    const std::size_t cell = i / axis.block;
    const double position = static_cast<double>(cell) + 0.5;
    const auto is_near = [&](const HeatLabel& other) {
      // A name beside a weak device's could be taken for it.
      return std::abs(other.position - position) <
             std::max(gap, 1.0) * (other.weak && !is_weak(i) ? 1.5 : 1);
    };
    if (std::ranges::none_of(labels, is_near))
      labels.push_back({position, axis.names[i], is_weak(i)});
  }
  return labels;
}

std::string heat_label_markup(const HeatAxis& rows, const HeatAxis& columns, double width,
                              double height) {
  constexpr double kLineHeight = 13;
  std::string markup;
  for (const auto& [position, text, weak] : heat_labels(rows, kLineHeight / height)) {
    markup +=
        fmt::format("<g{}>{}</g>", weak ? " class=\"weak\"" : "",
                    label_at(kHeatMargin - 8, kHeatMargin + (position * height) + 4, "end", text));
  }
  for (const auto& [position, text, weak] : heat_labels(columns, 1.3 * kLineHeight / width)) {
    markup += fmt::format(R"svg(<g{} transform="translate({:.1f} {}) rotate(-50)">{}</g>)svg",
                          weak ? " class=\"weak\"" : "", kHeatMargin + (position * width) + 3,
                          kHeatMargin - 6, label_at(0, 0, "start", text));
  }
  return markup;
}

/// Not the very highest value: noise would then tint all healthy cells.
double top_of_scale(const HeatMap& map) {
  std::vector<double> values{1e-9};
  for (const std::optional<double> cell : map.cells) {
    if (cell) values.push_back(*cell);
  }
  const auto top = values.end() - 1 - (std::ssize(values) / 10);
  std::ranges::nth_element(values, top);
  return std::max(*top, 1e-9);
}

std::string heat_key(double x, double highest, std::string_view unit) {
  constexpr int kSteps = 20;
  constexpr double kStep = 7;
  std::string markup = label_at(x, kHeatMargin - 8, "start", unit);
  for (int i = 0; i < kSteps; ++i) {
    markup +=
        fmt::format(R"(<rect x="{:.1f}" y="{}" width="14" height="{}" fill="{}"/>)", x,
                    kHeatMargin + (i * kStep), kStep + 0.5, heat_colour(1 - (i / (kSteps - 1.0))));
  }
  return markup + label_at(x + 20, kHeatMargin + 9, "start", fmt::format("≥ {:.4g}", highest)) +
         label_at(x + 20, kHeatMargin + (kSteps * kStep), "start", "0");
}

}  // namespace

void Report::heat_map(std::string_view title, const HeatMap& map) {
  if (map.cells.empty()) return;
  const std::size_t block =
      ((std::max(map.rows.size(), map.columns.size()) - 1) / kMostHeatCells) + 1;
  const HeatAxis down = heat_axis(map, true, block);
  const HeatAxis across = heat_axis(map, false, block);
  const std::vector<std::optional<std::size_t>> shown = lowest_in_blocks(map, down, across);
  const auto columns = static_cast<double>(across.cells());
  const double width = std::min(84.0, (kHeatWidth - (2 * kHeatMargin)) / columns);
  const double height = std::min(30.0, width);
  const double highest = top_of_scale(map);

  std::string markup = heat_label_markup(down, across, width, height);
  for (std::size_t i = 0; i < shown.size(); ++i) {
    const std::size_t row = i / across.cells();
    const std::size_t column = i % across.cells();
    const double x = kHeatMargin + (static_cast<double>(column) * width);
    const double y = kHeatMargin + (static_cast<double>(row) * height);
    const std::string box = fmt::format(R"(x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}")",
                                        x, y, width - 1, height - 1);
    const std::optional<double> value = shown[i] ? map.cells[*shown[i]] : std::nullopt;
    if (!value) {
      markup += fmt::format("<rect class=\"empty\" {}/>", box);
      continue;
    }
    markup += fmt::format(
        "<rect {} fill=\"{}\"><title>{} to {}: {:.4g} {}</title></rect>\n", box,
        heat_colour(*value / highest), escaped(map.rows[*shown[i] / map.columns.size()]),
        escaped(map.columns[*shown[i] % map.columns.size()]), *value, escaped(map.unit));
    if (width < 36) continue;
    markup += fmt::format("<g class=\"{}\">{}</g>", *value < highest * 0.45 ? "inside" : "dark",
                          label_at(x + (width / 2), y + (height / 2) + 3, "middle",
                                   fmt::format("{:.{}f}", *value, *value < 1 ? 2 : 1)));
  }
  markup += heat_key(kHeatMargin + (columns * width) + 24, highest, map.unit);
  const double bottom = kHeatMargin + std::max(150.0, static_cast<double>(down.cells()) * height);
  body_ += card(title, drawing(kHeatWidth, bottom + 4, title, markup), true);
  if (block > 1)
    paragraph(
        fmt::format("Each cell shows the lowest of {0} x {0} values, and its tooltip names that "
                    "one. A name in red is that of a weak row or column.",
                    block));
}

}  // namespace lockstep::report
