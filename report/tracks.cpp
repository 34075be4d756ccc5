// A timeline, as a row of coloured spans for each track.
#include <algorithm>
#include <map>

#include "base/time_text.hpp"
#include "report/markup.hpp"

namespace lockstep::report {
namespace {

constexpr double kTracksWidth = 1100;
constexpr double kTracksLeft = 170;
constexpr double kTracksSpan = kTracksWidth - kTracksLeft - 30;
constexpr double kTrackPitch = 15;
constexpr std::size_t kMostTrackGroups = 16;
constexpr std::size_t kMostTracksInGroup = 8;
constexpr std::size_t kLongestTrackName = 26;

/// Spans of one kind that touch on the page.
struct TrackBar {
  std::string kind;
  Time begin;
  Time end;
};

struct DrawnTrack {
  std::string name;
  std::vector<TrackBar> bars;
};

/// However many spans there are, a track gets at most one bar for each half pixel.
std::vector<DrawnTrack> drawn_tracks(const Trace& trace, Time pixel) {
  std::vector<std::string_view> groups;
  std::vector<std::map<std::string_view, DrawnTrack>> by_group;
  for (const Trace::Span& span : trace.spans) {
    const std::size_t group = std::ranges::find(groups, span.group) - groups.begin();
    if (group == kMostTrackGroups) continue;
    if (group == groups.size()) {
      groups.emplace_back(span.group);
      by_group.emplace_back();
    }
    if (by_group[group].size() == kMostTracksInGroup && !by_group[group].contains(span.track))
      continue;
    DrawnTrack& track = by_group[group][span.track];
    if (track.name.empty()) track.name = span.group + " " + span.track;
    const std::string kind = span.name.substr(0, span.name.find(' '));
    TrackBar* last = track.bars.empty() ? nullptr : &track.bars.back();
    if (last != nullptr && (span.end - last->begin < pixel / 2 ||
                            (last->kind == kind && span.begin - last->end < pixel / 4))) {
      last->end = span.end;
    } else {
      track.bars.push_back({kind, span.begin, span.end});
    }
  }
  std::vector<DrawnTrack> tracks;
  for (auto& group : by_group) {
    for (auto& [name, track] : group) tracks.push_back(std::move(track));
  }
  return tracks;
}

}  // namespace

void Report::timeline(std::string_view title, const Trace& trace) {
  if (trace.spans.empty()) return;
  const Time whole = std::ranges::max_element(trace.spans, {}, &Trace::Span::end)->end;
  const Time pixel = whole / kTracksSpan;
  const std::vector<DrawnTrack> tracks = drawn_tracks(trace, pixel);
  const double bottom = kTrackPitch * static_cast<double>(tracks.size());
  std::string content;
  constexpr int kTicks = 5;
  for (int tick = 0; tick <= kTicks; ++tick) {
    const double x = kTracksLeft + kTracksSpan * tick / kTicks;
    content += fmt::format(R"(<path class="grid" d="M{:.1f} 0V{}"/>)", x, bottom) +
               label_at(x, bottom + 14, "middle", readable(whole * tick / kTicks));
  }
  std::map<std::string, std::string> styles;
  for (double y = 0; const DrawnTrack& track : tracks) {
    content += label_at(kTracksLeft - 8, y + 10, "end", track.name.substr(0, kLongestTrackName));
    for (const TrackBar& bar : track.bars) {
      content += fmt::format(
          R"(<rect class="dot {}" x="{:.1f}" y="{}" width="{:.1f}" height="12"/>)",
          styles[bar.kind] = bar.kind == "idle" ? "plain" : colour(bar.kind),
          kTracksLeft + bar.begin / pixel, y, std::max((bar.end - bar.begin) / pixel, 0.3));
    }
    y += kTrackPitch;
  }
  std::string legend;
  for (const auto& [kind, style] : styles) {
    legend += fmt::format(
        R"(<span><svg viewBox="0 0 22 10"><rect class="dot {}" width="22" height="10"/></svg>{}</span>)",
        style, escaped(kind));
  }
  body_ += card(title,
                drawing(kTracksWidth, bottom + 20, title, content) +
                    fmt::format(R"(<div class="legend">{}</div>)", legend),
                true);
}

}  // namespace lockstep::report
