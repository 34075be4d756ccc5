// Strict reading of a TOML file, by dotted key. Every error is BadInput and names the line.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.hpp"

namespace lockstep {

class TomlValue {
 public:
  bool boolean() const;
  std::string text() const;
  int integer(int least, int most) const;
  double number(double least, double most) const;
  /// A count, or a string such as "512K".
  Bytes bytes(Bytes least, Bytes most) const;

  template <Spelled Enum>
  Enum named() const {
    if (const std::optional<Enum> value = find_named<Enum>(text())) return *value;
    refuse(fmt::format("must be one of {}", fmt::join(Spelling<Enum>::names, " ")));
  }

  bool is_table() const;
  bool is_list() const;
  std::vector<TomlValue> list() const;
  /// The entries of a list that must have `length` of them.
  std::vector<TomlValue> list(std::size_t length) const;

  int line() const;
  /// Throws "origin:line: key problem".
  [[noreturn]] void refuse(std::string_view problem) const;

 private:
  friend class TomlReader;
  struct Source;
  explicit TomlValue(std::shared_ptr<const Source> source) : source_(std::move(source)) {}

  std::shared_ptr<const Source> source_;
};

/// Must outlive the values that it gives.
class TomlReader {
 public:
  TomlReader(std::string_view text, std::string_view origin);
  /// Reads a table within a list.
  explicit TomlReader(const TomlValue& table);
  ~TomlReader();

  std::optional<TomlValue> find(const std::string& key);
  TomlValue require(const std::string& key);

  /// Refuses the first key that was never looked for, and lists those that its table may have.
  void refuse_unknown_keys() const;

 private:
  struct Document;
  std::unique_ptr<Document> document_;
};

/// `text` as a TOML string.
std::string toml_string(std::string_view text);

}  // namespace lockstep
