#include <algorithm>
#include <cmath>

#include "report/markup.hpp"

namespace lockstep::report {
namespace {

constexpr std::size_t kMostHeatCells = 128;  ///< along one side
constexpr double kHeatWidth = 1100;
constexpr double kHeatMargin = 96;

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

/// Blocks of `block` x `block` cells, each with its lowest value and its first labels.
HeatMap pooled(const HeatMap& map, std::size_t block) {
  HeatMap coarse{.unit = map.unit};
  for (std::size_t i = 0; i < map.rows.size(); i += block) coarse.rows.push_back(map.rows[i]);
  for (std::size_t i = 0; i < map.columns.size(); i += block)
    coarse.columns.push_back(map.columns[i]);
  coarse.cells.resize(coarse.rows.size() * coarse.columns.size());
  for (std::size_t i = 0; i < map.cells.size(); ++i) {
    if (!map.cells[i]) continue;
    std::optional<double>& cell =
        coarse.cells[(i / map.columns.size() / block * coarse.columns.size()) +
                     (i % map.columns.size() / block)];
    cell = std::min(cell.value_or(HUGE_VAL), *map.cells[i]);
  }
  return coarse;
}

std::string heat_labels(const HeatMap& map, double width, double height) {
  std::string markup;
  const auto stride = static_cast<std::size_t>(std::ceil(13 / height));
  for (std::size_t i = 0; i < map.rows.size(); i += stride) {
    const double y = kHeatMargin + ((static_cast<double>(i) + 0.5) * height);
    markup += label_at(kHeatMargin - 8, y + 4, "end", map.rows[i]);
  }
  for (std::size_t i = 0; i < map.columns.size(); i += stride) {
    const double x = kHeatMargin + ((static_cast<double>(i) + 0.5) * width);
    markup += fmt::format(R"svg(<g transform="translate({:.1f} {}) rotate(-50)">{}</g>)svg", x + 3,
                          kHeatMargin - 6, label_at(0, 0, "start", map.columns[i]));
  }
  return markup;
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
  return markup + label_at(x + 20, kHeatMargin + 9, "start", fmt::format("{:.4g}", highest)) +
         label_at(x + 20, kHeatMargin + (kSteps * kStep), "start", "0");
}

}  // namespace

void Report::heat_map(std::string_view title, const HeatMap& map) {
  if (map.cells.empty()) return;
  const std::size_t block =
      ((std::max(map.rows.size(), map.columns.size()) - 1) / kMostHeatCells) + 1;
  const HeatMap shown = pooled(map, block);
  const auto columns = static_cast<double>(shown.columns.size());
  const double width = std::min(84.0, (kHeatWidth - (2 * kHeatMargin)) / columns);
  const double height = std::min(30.0, width);
  const double highest = std::max(std::ranges::max(shown.cells).value_or(0), 1e-9);

  std::string markup = heat_labels(shown, width, height);
  for (std::size_t i = 0; i < shown.cells.size(); ++i) {
    const std::size_t row = i / shown.columns.size();
    const std::size_t column = i % shown.columns.size();
    const double x = kHeatMargin + (static_cast<double>(column) * width);
    const double y = kHeatMargin + (static_cast<double>(row) * height);
    const std::string box = fmt::format(R"(x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}")",
                                        x, y, width - 1, height - 1);
    const std::optional<double> value = shown.cells[i];
    if (!value) {
      markup += fmt::format("<rect class=\"empty\" {}/>", box);
      continue;
    }
    markup += fmt::format("<rect {} fill=\"{}\"><title>{} to {}: {:.4g} {}</title></rect>\n", box,
                          heat_colour(*value / highest), escaped(shown.rows[row]),
                          escaped(shown.columns[column]), *value, escaped(map.unit));
    if (width < 36) continue;
    markup += fmt::format("<g class=\"{}\">{}</g>", *value < highest * 0.45 ? "inside" : "dark",
                          label_at(x + (width / 2), y + (height / 2) + 3, "middle",
                                   fmt::format("{:.{}f}", *value, *value < 1 ? 2 : 1)));
  }
  markup += heat_key(kHeatMargin + (columns * width) + 24, highest, map.unit);
  const double bottom =
      kHeatMargin + std::max(150.0, static_cast<double>(shown.rows.size()) * height);
  body_ += card(title, drawing(kHeatWidth, bottom + 4, title, markup), true);
  if (block > 1) paragraph(fmt::format("Each cell shows the lowest of {0} x {0} values.", block));
}

}  // namespace lockstep::report
