#include "tuner/data/manifest.hpp"

#include <glob.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <span>

#include "base/csv_rows.hpp"
#include "tuner/data/record.hpp"

namespace lockstep::tuner {
namespace {

bool names_files(std::string_view heading) {
  const std::string name = canonical(heading);
  return name == "file" || name == "files" || name == "filename" || name == "path";
}

/// A dataset may have a column of file names too, but it also has times.
bool is_manifest_header(const Tokens& cells) {
  const auto is_fact = [](std::string_view cell) { return !Corrections::fact_named(cell).empty(); };
  const auto is_time = [](std::string_view cell) {
    return canonical(cell).starts_with("time") || field_named(cell) == Field::time;
  };
  return std::ranges::any_of(cells, names_files) && std::ranges::any_of(cells, is_fact) &&
         std::ranges::none_of(cells, is_time);
}

std::vector<std::string> files_matching(const std::filesystem::path& folder,
                                        std::string_view name) {
  const std::filesystem::path literal = folder / name;
  std::error_code ignored;
  if (std::filesystem::exists(literal, ignored)) return {literal.lexically_normal()};

  std::string plain_folder;
  for (const char c : folder.string()) plain_folder += c == '/' ? "/" : std::string{'\\', c};
  glob_t found{};
  const std::unique_ptr<glob_t, void (*)(glob_t*)> owner(&found, globfree);
  if (glob((std::filesystem::path(plain_folder) / name).c_str(), 0, nullptr, &found) != 0) {
    throw BadInput("no file matches {}", literal.string());
  }
  std::vector<std::string> paths;
  for (const char* path : std::span(found.gl_pathv, found.gl_pathc)) {
    paths.push_back(std::filesystem::path(path).lexically_normal());
  }
  return paths;
}

/// The fact of each column, "file", or nothing for a column of remarks.
std::vector<std::string_view> manifest_columns(const Tokens& header,
                                               std::vector<std::string>& unknown) {
  std::vector<std::string_view> columns;
  for (const std::string_view heading : header) {
    const std::string_view fact = names_files(heading) ? "file" : Corrections::fact_named(heading);
    // A misspelt column would otherwise leave its facts out without a word.
    if (fact.empty() && !heading.empty() && canonical(heading) != "notes")
      unknown.emplace_back(heading);
    if (!fact.empty() && std::ranges::count(columns, fact) > 0) {
      throw BadInput("two columns are named '{}'", heading);
    }
    columns.push_back(fact);
  }
  return columns;
}

ListedFile manifest_row(const Tokens& cells, std::span<const std::string_view> columns) {
  ListedFile row;
  for (std::size_t i = 0; i < cells.size(); ++i) {
    if (is_no_value(cells[i])) continue;
    if (i >= columns.size()) {
      throw BadInput("the row has {} fields and the header has {}", cells.size(), columns.size());
    }
    if (columns[i] == "file") {
      row.path = cells[i];
    } else if (!columns[i].empty()) {
      // A spreadsheet may group the digits of a count.
      const bool count = mentions("0123456789", cells[i].substr(0, 1)) && columns[i] != "gpu";
      row.facts.set(columns[i], count ? plain_number(cells[i], proven_decimal_mark(cells[i]))
                                      : std::string(cells[i]));
    }
  }
  if (row.path.empty()) throw BadInput("the row names no file");
  return row;
}

}  // namespace

bool is_manifest(std::string_view text) {
  return CsvRows::find(text, "", is_manifest_header).has_value();
}

std::optional<std::vector<ListedFile>> read_manifest(std::string_view text, const std::string& path,
                                                     std::vector<std::string>& notes) {
  std::optional<CsvRows> rows = CsvRows::find(text, path, is_manifest_header);
  if (!rows) return std::nullopt;
  const std::filesystem::path folder = std::filesystem::path(path).parent_path();
  std::vector<std::string_view> columns;
  std::vector<std::string> unknown;
  std::vector<ListedFile> files;
  std::map<std::string, std::size_t> positions;
  while (const Tokens* cells = rows->next()) {
    try {
      if (is_manifest_header(*cells)) {
        columns = manifest_columns(*cells, unknown);
        continue;
      }
      const ListedFile row = manifest_row(*cells, columns);
      for (const std::string& file : files_matching(folder, row.path)) {
        std::error_code ignored;
        if (std::filesystem::equivalent(file, path, ignored)) continue;
        const auto [position, is_new] = positions.try_emplace(file, files.size());
        if (is_new) files.push_back({file, {}});
        files[position->second].facts.take(row.facts);
      }
    } catch (const BadInput& cause) {
      throw BadInput("{}:{}: {}", path, rows->line(), cause.what());
    }
  }
  if (files.empty()) throw BadInput("{}:{}: the manifest lists no files", path, rows->line());
  if (!unknown.empty()) {
    notes.push_back(fmt::format("{}: passed over the columns '{}': a manifest has file, notes, {}",
                                path, fmt::join(unknown, "', '"),
                                fmt::join(Corrections::kFacts, ", ")));
  }
  return files;
}

}  // namespace lockstep::tuner
