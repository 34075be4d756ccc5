// One HTML page that needs no network and runs no script. All text given to it stays text.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/trace.hpp"
#include "tuner/data/dataset.hpp"

namespace lockstep::report {

/// Rows that are drawn alike: a curve for each choice among them.
struct Layer {
  enum class Stroke : std::uint8_t { solid, dashed, dots };

  std::string name;  ///< "measured", "predicted", "old"; may be empty if it is the only layer
  std::span<const tuner::Measurement> rows;
  Stroke stroke = Stroke::solid;
};

/// The sizes, both included, at which one choice is used.
struct WinnerBand {
  Bytes from;
  Bytes to;
  std::string choice;  ///< as choice_name() spells it, so that it has its curve's colour
  bool predicted = false;
  int channels = 0;  ///< 0 if they are left open
};

struct WinnerStrip {
  std::string name;
  std::vector<WinnerBand> bands;
};

struct Share {
  std::string name;
  double fraction = 0;  ///< 0 to 1
  std::string detail;
};

struct HeatMap {
  std::vector<std::string> rows;
  std::vector<std::string> columns;
  std::vector<std::optional<double>> cells;  ///< row by row
  std::string unit;
};

/// Each call adds to the end of the page.
class Report {
 public:
  Report(std::string title, std::string subtitle);

  /// What the page comes to, in large type, and its reasons. It belongs at the top.
  enum class Tone : std::uint8_t { plain, good, bad };
  void answer(std::string_view headline, const std::vector<std::string>& details, Tone tone);
  /// Lines to copy, which one click selects.
  void code(std::string_view title, const std::vector<std::string>& lines);

  /// Headline figures, as tiles.
  struct Figure {
    std::string label;
    std::string value;
  };
  void figures(const std::vector<Figure>& figures);
  void heading(std::string_view text);
  void paragraph(std::string_view text);
  /// Warnings and details, folded away under their title and count. Adds nothing if there are none.
  void notes(std::string_view title, const std::vector<std::string>& lines);
  void table(const std::vector<std::string>& headings,
             const std::vector<std::vector<std::string>>& rows);

  /// For each collective and job shape: a heading, then time and bus bandwidth against size, and
  /// each layer's winner by size if it has rows that name their choice.
  void curves(const std::vector<Layer>& layers);
  /// A point for each row, against the diagonal. `predicted` has one time for each row.
  void measured_against_predicted(std::span<const tuner::Measurement> rows,
                                  std::span<const Time> predicted);
  /// Strips on one size axis.
  void winners(std::string_view title, const std::vector<WinnerStrip>& strips);
  /// Bars, such as how busy each link was.
  void shares(std::string_view title, const std::vector<Share>& shares);
  void heat_map(std::string_view title, const HeatMap& map);
  /// The tracks of the first few groups, on one time axis.
  void timeline(std::string_view title, const Trace& trace);

  std::string html() const;
  /// Writes the page atomically. Throws BadInput.
  void save(const std::filesystem::path& path) const;

 private:
  /// The style's class for a choice or layer, which keeps it throughout the page.
  std::string colour(const std::string& name);
  void job_curves(const std::vector<Layer>& layers);

  std::string title_;
  std::string subtitle_;
  std::string body_;
  std::vector<std::string> coloured_;  ///< names, in the order in which they took a colour
};

}  // namespace lockstep::report
