#include "tuner/data/dataset.hpp"

#include <cstdio>

#include "base/plural.hpp"
#include "tuner/tables/choice_set.hpp"

namespace lockstep::tuner {

std::string Source::where() const {
  return file ? fmt::format("{}:{}", *file, line) : "(computed)";
}

std::optional<Choice> Measurement::choice() const {
  if (!algorithm || !protocol) return std::nullopt;
  return Choice{*algorithm, *protocol, channels, variant};
}

void Measurement::set_choice(Choice choice) {
  algorithm = choice.algorithm;
  variant = choice.variant;
  protocol = choice.protocol;
  channels = choice.channels;
  if (!choice.in_switch) return;
  algorithm.reset();
  variant = Variant::none;
  foreign_algorithm = name_of(nvls_kind(choice));
}

std::string choice_name(const Measurement& row) {
  std::string name = row.foreign_algorithm.empty() ? "default" : row.foreign_algorithm;
  if (row.algorithm) name = name_of(*row.algorithm);
  if (row.variant != Variant::none) name = name_of(row.variant);
  return row.protocol ? fmt::format("{}/{}", name, *row.protocol) : name;
}

std::string job_name(const Measurement& row) {
  return fmt::format("{}, {} on {}", row.collective, counted(row.ranks, "rank"),
                     counted(row.nodes, "node"));
}

std::string endpoint_name(TransferEnd endpoint) {
  const std::string device = fmt::format("{}{}", endpoint.part, endpoint.index);
  return endpoint.node == 0 ? device : fmt::format("node{}.{}", endpoint.node, device);
}

TransferEnd parse_endpoint(std::string_view name) {
  const std::string text = canonical(name);
  const std::string full = text.starts_with("node") ? text : "node0." + text;
  TransferEnd endpoint;
  std::array<char, 4> part{};
  int used = 0;
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the widths rule out overflow
  std::sscanf(full.c_str(), "node%6d.%3[a-z]%6d%n", &endpoint.node, part.data(), &endpoint.index,
              &used);
  if (used != std::ssize(full)) {
    throw BadInput("'{}' is not a device: expected a name such as gpu3 or node2.nic5", name);
  }
  endpoint.part = parse<Part>(part.data());
  return endpoint;
}

}  // namespace lockstep::tuner
