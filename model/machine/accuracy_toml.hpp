// The [accuracy] table of a machine file.
#pragma once

#include <string>

#include "base/toml_reader.hpp"
#include "model/machine/accuracy.hpp"

namespace lockstep {

/// Keys that the file lacks keep their values.
void read_accuracy(TomlReader& file, Accuracy& accuracy);

std::string accuracy_toml(const Accuracy& accuracy);

}  // namespace lockstep
