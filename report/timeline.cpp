#include "report/timeline.hpp"

#include <fmt/core.h>

#include <map>
#include <nlohmann/json.hpp>

namespace lockstep::report {

std::string perfetto_json(const Trace& trace) {
  using Json = nlohmann::json;
  std::string text(kPerfettoStart);
  std::map<std::string_view, std::size_t> groups;
  std::map<std::pair<std::size_t, std::string_view>, std::size_t> tracks;
  const auto quoted = [](const std::string& name) {
    return Json(name).dump(-1, ' ', false, Json::error_handler_t::replace);
  };
  const auto add = [&](std::size_t group, std::size_t track, const std::string& fields) {
    text += fmt::format(R"({}{{"pid": {}, "tid": {}, {}}})", text.ends_with('[') ? "\n" : ",\n",
                        group, track, fields);
  };
  const auto naming = [&](std::string_view what, const std::string& name) {
    return fmt::format(R"("ph": "M", "name": "{}_name", "args": {{"name": {}}})", what,
                       quoted(name));
  };
  for (const Trace::Span& span : trace.spans) {
    const auto [group, new_group] = groups.try_emplace(span.group, groups.size() + 1);
    const auto [track, new_track] =
        tracks.try_emplace({group->second, span.track}, tracks.size() + 1);
    if (new_group) add(group->second, track->second, naming("process", span.group));
    if (new_track) add(group->second, track->second, naming("thread", span.track));
    // Both ends are rounded, so that steps which touch do not seem to overlap.
    const Time begin = std::chrono::round<std::chrono::nanoseconds>(span.begin);
    const Time end = std::chrono::round<std::chrono::nanoseconds>(span.end);
    add(group->second, track->second,
        fmt::format(R"("ph": "X", "name": {}, "ts": {:.3f}, "dur": {:.3f})", quoted(span.name),
                    begin.count(), (end - begin).count()));
  }
  return text + "\n]}\n";
}

}  // namespace lockstep::report
