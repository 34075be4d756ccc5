#include "report/markup.hpp"

#include <algorithm>

namespace lockstep::report {

std::string escaped(std::string_view text) {
  std::string markup;
  for (const char c : text) {
    switch (c) {
      case '&': markup += "&amp;"; break;
      case '<': markup += "&lt;"; break;
      case '>': markup += "&gt;"; break;
      case '"': markup += "&quot;"; break;
      case '\'': markup += "&#39;"; break;
      default: markup += c;
    }
  }
  return markup;
}

std::string card(std::string_view title, std::string_view content, bool wide) {
  return fmt::format("<section class=\"card{}\">{}{}</section>\n", wide ? " wide" : "",
                     title.empty() ? "" : fmt::format("<h3>{}</h3>", escaped(title)), content);
}

std::string share_table(const std::vector<Share>& shares) {
  std::string lines;
  for (const Share& share : shares) {
    lines += fmt::format(
        R"(<tr><td>{}</td><td class="track"><div><div style="width:{:.1f}%"></div></div></td>)"
        R"(<td class="number">{:.0f}%</td><td>{}</td></tr>)",
        escaped(share.name), std::clamp(share.fraction, 0.0, 1.0) * 100, share.fraction * 100,
        escaped(share.detail));
  }
  return fmt::format(R"(<div class="scroll"><table class="shares">{}</table></div>)", lines);
}

std::string drawing(double width, double height, std::string_view label, std::string_view content) {
  return fmt::format(R"(<svg viewBox="0 0 {:.0f} {:.0f}" role="img" aria-label="{}">{}</svg>)",
                     width, height, escaped(label), content);
}

std::string label_at(double x, double y, std::string_view anchor, std::string_view text) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor,
                     escaped(text));
}

const std::string_view kReportStyle = R"(
:root { color-scheme: light dark; --page: #f5f6f8; --card: #fff; --ink: #191d24; --soft: #5d6675;
  --rule: #e3e6eb; --accent: #2563c9; --alert: #b4530a; --good: #14805f; --bad: #c2362b; }
@media (prefers-color-scheme: dark) { :root { --page: #12151a; --card: #1b1f27; --ink: #e8ebf0;
  --soft: #9aa4b4; --rule: #2d3440; --accent: #6ea3f5; --alert: #f0a35e; --good: #4cc9a0; --bad: #f47c70; } }
* { box-sizing: border-box; }
body { margin: 0 auto; max-width: 1200px; padding: 40px 24px 64px; background: var(--page);
  color: var(--ink); font: 15px/1.5 Inter, system-ui, sans-serif; overflow-wrap: anywhere; }
header { margin-bottom: 24px; }
header small { color: var(--accent); font-weight: 650; letter-spacing: .12em; }
h1 { margin: 2px 0 4px; font-size: 28px; letter-spacing: -.02em; }
header p { margin: 0; color: var(--soft); }
main { display: grid; grid-template-columns: repeat(2, minmax(0, 1fr)); gap: 16px; }
@media (max-width: 800px) { main { grid-template-columns: minmax(0, 1fr); } }
h2, main > p, .wide, .tiles { grid-column: 1 / -1; }
h2 { margin: 24px 0 0; font-size: 19px; letter-spacing: -.01em; }
h3 { margin: 0 0 8px; font-size: 14px; font-weight: 600; }
main > p { margin: 0; max-width: 80ch; color: var(--soft); }
.card, .tiles div { padding: 16px 20px; background: var(--card); border: 1px solid var(--rule);
  border-radius: 10px; break-inside: avoid; }
.tiles { display: grid; grid-template-columns: repeat(auto-fit, minmax(170px, 1fr)); gap: 16px; }
.tiles b { display: block; font-size: 26px; font-weight: 650; letter-spacing: -.02em; }
.tiles span { color: var(--soft); font-size: 13px; }
.answer { border-left: 5px solid var(--accent); }
.answer.good { border-left-color: var(--good); } .answer.bad { border-left-color: var(--bad); }
.answer b { font-size: 21px; font-weight: 650; letter-spacing: -.01em; }
.answer p { margin: 6px 0 0; color: var(--soft); }
pre { margin: 0; padding: 12px 14px; border-radius: 6px; background: var(--page); overflow: auto;
  font: 13.5px/1.6 ui-monospace, monospace; user-select: all; }
details.card { padding: 10px 20px; }
summary { cursor: pointer; color: var(--soft); font-size: 14px; font-weight: 600; }
.notes { margin: 8px 0 0; padding-left: 18px; max-height: 20em; overflow: auto; font-size: 13.5px; }
.notes li::marker { color: var(--alert); }
.scroll { max-height: 34em; overflow: auto; }
table { width: 100%; border-collapse: collapse; font-size: 13.5px; font-variant-numeric: tabular-nums; }
th, td { padding: 6px 12px; border-bottom: 1px solid var(--rule); text-align: left; overflow-wrap: normal; }
th { position: sticky; top: 0; background: var(--card); color: var(--soft); font-weight: 600; }
tbody tr:last-child td { border: 0; }
.number { text-align: right; white-space: nowrap; }
.shares td { border: 0; padding: 4px 12px 4px 0; }
.shares .track { width: 50%; }
.track div { height: 10px; border-radius: 5px; background: var(--rule); }
.track div div { background: var(--accent); }
svg { display: block; width: 100%; height: auto; }
.wide { overflow-x: auto; } .wide > svg { min-width: 760px; }
svg text { fill: var(--soft); font-size: 11px; }
.grid { stroke: var(--rule); }
.line { fill: none; stroke: var(--c); stroke-width: 2; stroke-linejoin: round; }
.dashed { stroke-dasharray: 5 4; stroke-width: 1.6; }
.dot, .band { fill: var(--c); }
.range { fill: var(--c); opacity: .18; }
.cloud { opacity: .6; }
.band { stroke: var(--card); stroke-width: 2; }
.predicted { opacity: .55; }
.inside text { fill: #fff; font-weight: 600; pointer-events: none; }
.dark text { fill: #191d24; pointer-events: none; }
.weak text { fill: var(--bad); font-weight: 700; }
.empty { fill: var(--rule); opacity: .5; }
.legend { display: flex; flex-wrap: wrap; gap: 2px 14px; margin-top: 6px; color: var(--soft); font-size: 12.5px; }
.legend svg { display: inline; width: 22px; height: 10px; margin-right: 5px; }
.plain { --c: #8d96a5; }
.c0 { --c: #2f6fdb; } .c1 { --c: #e0700f; } .c2 { --c: #14957a; } .c3 { --c: #cf3f6b; }
.c4 { --c: #8559d6; } .c5 { --c: #1b9cc4; } .c6 { --c: #a88a00; } .c7 { --c: #5f9a24; }
.c8 { --c: #c04fc0; } .c9 { --c: #a0623c; } .c10 { --c: #53709e; } .c11 { --c: #d9412f; }
)";

}  // namespace lockstep::report
