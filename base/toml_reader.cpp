#include "base/toml_reader.hpp"

#include <toml++/toml.h>

#include <set>
#include <sstream>

#include "base/text.hpp"

namespace lockstep {

struct TomlValue::Source {
  const toml::node* node;
  std::string_view origin;
  std::string key;
};

int TomlValue::line() const { return static_cast<int>(source_->node->source().begin.line); }

void TomlValue::refuse(std::string_view problem) const {
  throw BadInput("{}:{}: {} {}", source_->origin, line(), source_->key, problem);
}

bool TomlValue::boolean() const {
  if (!source_->node->is_boolean()) refuse("must be true or false");
  return source_->node->as_boolean()->get();
}

std::string TomlValue::text() const {
  if (!source_->node->is_string()) refuse("must be a string in quotes");
  return source_->node->as_string()->get();
}

int TomlValue::integer(int least, int most) const {
  const auto* value = source_->node->as_integer();
  if (value == nullptr || value->get() < least || value->get() > most) {
    refuse(fmt::format("must be a whole number from {} to {}", least, most));
  }
  return static_cast<int>(value->get());
}

double TomlValue::number(double least, double most) const {
  const std::optional<double> value = source_->node->value<double>();
  if (!value || !(*value >= least && *value <= most)) {
    refuse(fmt::format("must be a number from {} to {}", least, most));
  }
  return *value;
}

Bytes TomlValue::bytes(Bytes least, Bytes most) const {
  const std::string expected =
      fmt::format("must be a size from {} to {}", readable(least), readable(most));
  const auto* count = source_->node->as_integer();
  Bytes size;
  try {
    size = parse_bytes(count != nullptr ? std::to_string(count->get()) : text());
  } catch (const BadInput&) {
    refuse(expected + ", written like 4096 or \"512K\"");
  }
  if (size < least || size > most) refuse(expected);
  return size;
}

bool TomlValue::is_table() const { return source_->node->is_table(); }
bool TomlValue::is_list() const { return source_->node->is_array(); }

std::vector<TomlValue> TomlValue::list(std::size_t length) const {
  if (!is_list() || source_->node->as_array()->size() != length) {
    refuse(fmt::format("must be a list of {} entries", length));
  }
  return list();
}

std::vector<TomlValue> TomlValue::list() const {
  if (!is_list()) refuse("must be a list");
  std::vector<TomlValue> entries;
  for (const toml::node& entry : *source_->node->as_array()) {
    entries.push_back(
        TomlValue(std::make_shared<Source>(Source{&entry, source_->origin, source_->key})));
  }
  return entries;
}

struct TomlReader::Document {
  std::string origin;
  toml::table parsed;
  const toml::table* root = &parsed;
  std::set<std::string> sought;

  /// The names that were looked for directly under `prefix`, which is empty or ends in a dot.
  std::set<std::string> sought_under(const std::string& prefix) const {
    std::set<std::string> names;
    for (const std::string& key : sought) {
      if (!key.starts_with(prefix)) continue;
      names.insert(key.substr(prefix.size(), key.find('.', prefix.size()) - prefix.size()));
    }
    return names;
  }

  void check(const toml::table& table, const std::string& prefix) const {
    const std::set<std::string> known = sought_under(prefix);
    for (const auto& [name, node] : table) {
      const std::string key = prefix + std::string(name.str());
      const auto line = name.source().begin.line;
      if (!known.contains(std::string(name.str()))) {
        throw BadInput("{}:{}: unknown key '{}': expected one of {}", origin, line, key,
                       fmt::join(known, " "));
      }
      const std::set<std::string> inner = sought_under(key + '.');
      if (inner.empty()) continue;
      if (!node.is_table()) {
        throw BadInput("{}:{}: {} must be a table, with keys from {}", origin, line, key,
                       fmt::join(inner, " "));
      }
      check(*node.as_table(), key + '.');
    }
  }
};

TomlReader::TomlReader(std::string_view text, std::string_view origin)
    : document_(std::make_unique<Document>()) {
  document_->origin = origin;
  try {
    document_->parsed = toml::parse(text);
  } catch (const toml::parse_error& error) {
    throw BadInput("{}:{}: {}", origin, error.source().begin.line, error.description());
  }
}

TomlReader::TomlReader(const TomlValue& table) : document_(std::make_unique<Document>()) {
  if (!table.is_table()) table.refuse("must hold tables");
  document_->origin = table.source_->origin;
  document_->root = table.source_->node->as_table();
}

TomlReader::~TomlReader() = default;

std::optional<TomlValue> TomlReader::find(const std::string& key) {
  document_->sought.insert(key);
  const toml::node* node = document_->root->at_path(key).node();
  if (node == nullptr) return std::nullopt;
  return TomlValue(
      std::make_shared<TomlValue::Source>(TomlValue::Source{node, document_->origin, key}));
}

TomlValue TomlReader::require(const std::string& key) {
  if (std::optional<TomlValue> value = find(key)) return *value;
  const toml::node* table = document_->root->at_path(key.substr(0, key.rfind('.'))).node();
  throw BadInput("{}:{}: {} is missing", document_->origin,
                 (table != nullptr ? table : document_->root)->source().begin.line, key);
}

void TomlReader::refuse_unknown_keys() const { document_->check(*document_->root, ""); }

std::string toml_string(std::string_view text) {
  const toml::value<std::string> value{text};
  std::ostringstream out;
  out << toml::toml_formatter(value, toml::format_flags::allow_unicode_strings);
  return out.str();
}

}  // namespace lockstep
