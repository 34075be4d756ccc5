// Strips that show which choice is used at which size.
#include <algorithm>
#include <cmath>

#include "base/plural.hpp"
#include "report/chart.hpp"
#include "report/markup.hpp"

namespace lockstep::report {
namespace {

constexpr double kStripWidth = 1100;
constexpr double kStripRight = kStripWidth - 14;
constexpr double kStripPitch = 38;
constexpr double kLetterWidth = 6.6;
constexpr std::size_t kLongestStripName = 48;
constexpr std::size_t kMostStrips = 120;

double letters(std::size_t count) { return kLetterWidth * static_cast<double>(count); }

/// A band from 0, or without end, is drawn some way past the bounds of the others.
Axis strip_axis(std::span<const WinnerStrip> strips, double left) {
  const auto bounded = [](Bytes bytes) { return bytes > 0_B && bytes <= kMaxBytes; };
  double low = HUGE_VAL;
  double high = 0;
  for (const WinnerStrip& strip : strips) {
    for (const WinnerBand& band : strip.bands) {
      for (const Bytes bound : {band.from, band.to}) {
        if (!bounded(bound)) continue;
        low = std::min(low, static_cast<double>(bound.count) / (bounded(band.from) ? 1.5 : 8));
        high = std::max(high, static_cast<double>(bound.count) * (bounded(band.to) ? 1.5 : 8));
      }
    }
  }
  if (high == 0) return {Scale::bytes, 1, 0x1p30, left, kStripRight};
  return {Scale::bytes, std::max(low, 1.0), high, left, kStripRight};
}

/// Where band `i` starts and ends. It takes up to half a doubling of the gap on each side, since
/// bands that come from measurements end at measured sizes.
std::pair<double, double> band_span(const std::vector<WinnerBand>& bands, std::size_t i,
                                    const Axis& axis, double left) {
  const auto at = [&](Bytes bytes) {
    return std::clamp(axis.at(std::max(static_cast<double>(bytes.count), 0.5)), left, kStripRight);
  };
  const double doubling = axis.at(2) - axis.at(1);
  const double before = i > 0 ? at(bands[i].from) - at(bands[i - 1].to) : doubling;
  const double after = i + 1 < bands.size() ? at(bands[i + 1].from) - at(bands[i].to) : doubling;
  return {std::max(left, at(bands[i].from) - (std::min(before, doubling) / 2)),
          std::min(kStripRight, at(bands[i].to) + (std::min(after, doubling) / 2))};
}

std::string band_markup(const WinnerBand& band, std::string_view colour, double from, double to,
                        double y) {
  const std::string channels = band.channels > 0 ? counted(band.channels, "channel") : "";
  std::string markup =
      fmt::format(R"(<rect class="band {}{}" x="{:.1f}" y="{}" width="{:.1f}" height="34" rx="5">)"
                  "<title>{}{}{}: {} to {}</title></rect>",
                  colour, band.predicted ? " predicted" : "", from, y, std::max(to - from, 3.0),
                  escaped(band.choice), channels.empty() ? "" : ", " + channels,
                  band.predicted ? " (predicted)" : "", readable(band.from),
                  band.to <= kMaxBytes ? readable(band.to) : "any size");
  // The colour tells the choice too, so a narrow band keeps its channels.
  const auto fits = [&](const std::string& text) {
    return !text.empty() && letters(text.size()) + 4 <= to - from;
  };
  std::vector<std::string> lines;
  if (fits(band.choice)) lines.push_back(band.choice);
  if (fits(channels)) {
    lines.push_back(channels);
  } else if (band.channels > 0 && fits(fmt::format("x{}", band.channels))) {
    lines.push_back(fmt::format("×{}", band.channels));
  }
  double baseline = y + (lines.size() == 2 ? 14 : 21);
  for (const std::string& line : lines) {
    markup += fmt::format("<g class=\"inside\">{}</g>",
                          label_at((from + to) / 2, baseline, "middle", line));
    baseline += 13;
  }
  return markup;
}

}  // namespace

void Report::winners(std::string_view title, const std::vector<WinnerStrip>& all) {
  const std::span strips = std::span(all).first(std::min(all.size(), kMostStrips));
  std::size_t longest = 0;
  for (const WinnerStrip& strip : strips) longest = std::max(longest, strip.name.size());
  const double left = 14 + letters(std::min(longest, kLongestStripName));
  const Axis axis = strip_axis(strips, left);

  std::string markup;
  std::vector<Series> keys;
  bool predicted = false;
  double y = 0;
  for (const WinnerStrip& strip : strips) {
    markup += label_at(0, y + 21, "start", strip.name.substr(0, kLongestStripName));
    for (std::size_t i = 0; i < strip.bands.size(); ++i) {
      const WinnerBand& band = strip.bands[i];
      const auto [from, to] = band_span(strip.bands, i, axis, left);
      markup += band_markup(band, colour(band.choice), from, to, y);
      keys.push_back({band.choice, colour(band.choice), Layer::Stroke::dots});
      predicted |= band.predicted;
    }
    y += kStripPitch;
  }
  if (keys.empty()) return;
  if (predicted) keys.push_back({"pale: predicted", "plain predicted", Layer::Stroke::dots});
  for (const double tick : axis.ticks()) {
    markup += label_at(axis.at(tick), y + 12, "middle", axis.label(tick));
  }
  body_ += card(title, drawing(kStripWidth, y + 18, title, markup) + legend(keys), true);
  if (all.size() > strips.size())
    paragraph(fmt::format("{} more are not drawn.", all.size() - strips.size()));
}

}  // namespace lockstep::report
