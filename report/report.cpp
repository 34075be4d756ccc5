// The page and its parts that are text. The other files have the drawings.
#include "report/report.hpp"

#include <algorithm>
#include <cctype>

#include "base/files.hpp"
#include "report/markup.hpp"

namespace lockstep::report {
namespace {

/// Of a list or table. The command's own output has them all.
constexpr std::size_t kMostReportLines = 2000;

bool looks_numeric(std::string_view cell) {
  return cell.empty() || cell.find_first_of("+-0123456789") == 0;
}

}  // namespace

Report::Report(std::string title, std::string subtitle)
    : title_(std::move(title)), subtitle_(std::move(subtitle)) {}

void Report::figures(const std::vector<Figure>& figures) {
  body_ += "<div class=\"tiles\">";
  for (const Figure& figure : figures) {
    body_ += fmt::format("<div><b>{}</b><span>{}</span></div>", escaped(figure.value),
                         escaped(figure.label));
  }
  body_ += "</div>\n";
}

void Report::heading(std::string_view text) {
  body_ += fmt::format("<h2>{}</h2>\n", escaped(text));
}

void Report::paragraph(std::string_view text) {
  body_ += fmt::format("<p>{}</p>\n", escaped(text));
}

void Report::answer(std::string_view headline, const std::vector<std::string>& details, Tone tone) {
  constexpr std::size_t kMostOpenLines = 8;
  constexpr std::array kTones{"", " good", " bad"};
  const std::span open = std::span(details).first(std::min(details.size(), kMostOpenLines));
  std::string title(headline);
  if (!title.empty())
    title[0] = static_cast<char>(std::toupper(static_cast<unsigned char>(title[0])));
  body_ += fmt::format("<section class=\"card wide answer{}\"><b>{}</b>",
                       kTones[static_cast<std::size_t>(tone)], escaped(title));
  for (const std::string& line : open) body_ += fmt::format("<p>{}</p>", escaped(line));
  body_ += "</section>\n";
  notes("More", {details.begin() + std::ssize(open), details.end()});
}

void Report::code(std::string_view title, const std::vector<std::string>& lines) {
  body_ +=
      card(title, fmt::format("<pre>{}</pre>", escaped(fmt::format("{}", fmt::join(lines, "\n")))),
           true);
}

void Report::notes(std::string_view title, const std::vector<std::string>& lines) {
  if (lines.empty()) return;
  std::string items;
  for (std::size_t i = 0; i < std::min(lines.size(), kMostReportLines); ++i) {
    items += fmt::format("<li>{}</li>", escaped(lines[i]));
  }
  if (lines.size() > kMostReportLines) {
    items += fmt::format("<li>and {} more</li>", lines.size() - kMostReportLines);
  }
  body_ += fmt::format(
      "<details class=\"card wide\"><summary>{} ({})</summary><ul "
      "class=\"notes\">{}</ul></details>\n",
      escaped(title), lines.size(), items);
}

void Report::table(const std::vector<std::string>& headings,
                   const std::vector<std::vector<std::string>>& rows) {
  if (rows.empty()) return;
  // A column that is empty throughout is left out.
  std::vector<std::pair<std::size_t, bool>> columns;  // and whether each holds numbers
  for (std::size_t i = 0; i < headings.size(); ++i) {
    const auto cell = [i](const std::vector<std::string>& row) -> std::string_view {
      return row.at(i);
    };
    if (std::ranges::all_of(rows, &std::string_view::empty, cell)) continue;
    columns.emplace_back(i, std::ranges::all_of(rows, looks_numeric, cell));
  }
  const auto line = [&](std::string_view tag, const std::vector<std::string>& cells) {
    std::string markup;
    for (const auto& [i, numeric] : columns) {
      markup += fmt::format("<{0}{1}>{2}</{0}>", tag, numeric ? " class=\"number\"" : "",
                            escaped(cells[i]));
    }
    return fmt::format("<tr>{}</tr>\n", markup);
  };
  std::string lines;
  for (std::size_t i = 0; i < std::min(rows.size(), kMostReportLines); ++i)
    lines += line("td", rows[i]);
  body_ += card(
      "",
      fmt::format("<div class=\"scroll\"><table><thead>{}</thead><tbody>{}</tbody></table></div>",
                  line("th", headings), lines),
      true);
  if (rows.size() > kMostReportLines) {
    paragraph(fmt::format("The table leaves out {} more rows.", rows.size() - kMostReportLines));
  }
}

void Report::shares(std::string_view title, const std::vector<Share>& shares) {
  if (!shares.empty()) body_ += card(title, share_table(shares), true);
}

std::string Report::colour(const std::string& name) {
  if (std::ranges::count(coloured_, name) == 0) coloured_.push_back(name);
  return fmt::format("c{}",
                     (std::ranges::find(coloured_, name) - coloured_.begin()) % kReportColours);
}

std::string Report::html() const {
  return fmt::format(R"(<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{0}</title>
<style>{2}</style>
</head>
<body>
<header><small>LOCKSTEP</small><h1>{0}</h1><p>{1}</p></header>
<main>
{3}</main>
</body>
</html>
)",
                     escaped(title_), escaped(subtitle_), kReportStyle, body_);
}

void Report::save(const std::filesystem::path& path) const { write_file(path, html()); }

}  // namespace lockstep::report
