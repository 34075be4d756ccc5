// The table of variables: each one's name, whether ranks compare it, and how it is read.
#pragma once

#include <functional>

#include "tuner/settings/settings.hpp"
#include "tuner/settings/values.hpp"

namespace lockstep::tuner {

/// Whether all ranks must agree on a variable.
enum class Scope : std::uint8_t { job, rank };

/// A variable that is set, on its way into the settings.
struct Assignment {
  std::string_view name;
  std::string_view text;
  Remarks remarks;
};

/// How a variable's text gets into the settings, and how it is shown in one spelling. `read` throws
/// BadInput if it can make nothing of the text.
struct VariableCodec {
  std::function<void(Settings&, Assignment&)> read;
  std::function<std::string(const Settings&, std::string_view name)> show;
};

struct Variable {
  std::string_view name;
  Scope scope;
  VariableCodec codec;
};

/// In the order in which they are read, so one that NCCL has renamed comes before its successor.
const std::vector<Variable>& known_variables();

}  // namespace lockstep::tuner
