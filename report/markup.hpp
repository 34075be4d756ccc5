// The pieces that the parts of a report share.
#pragma once

#include <string>
#include <string_view>

#include "report/report.hpp"

namespace lockstep::report {

/// Text as HTML shows it unchanged, in an element or in a quoted attribute.
std::string escaped(std::string_view text);

/// A titled panel. `content` is markup.
std::string card(std::string_view title, std::string_view content, bool wide);

std::string share_table(const std::vector<Share>& shares);

/// An SVG element that scales to its panel.
std::string drawing(double width, double height, std::string_view label, std::string_view content);

/// `anchor` is "start", "middle" or "end".
std::string label_at(double x, double y, std::string_view anchor, std::string_view text);

extern const std::string_view kReportStyle;
/// The style has the classes c0, c1... for this many colours, and `plain` for grey.
inline constexpr int kReportColours = 12;

}  // namespace lockstep::report
