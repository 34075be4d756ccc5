// A row as text, under the names that every format's columns are reduced to.
#pragma once

#include <array>

#include "base/tokens.hpp"
#include "tuner/data/dataset.hpp"

namespace lockstep::tuner {

enum class Field : std::uint8_t {
  collective,
  bytes,
  time,
  out_of_place_time,
  in_place_time,
  ranks,
  nodes,
  gpus_per_process,  ///< only rccl-tests writes it, and its `ranks` then counts processes
  algorithm,
  variant,
  protocol,
  channels,
  type,
  op,
  root,
  in_place,
  algbw,
  busbw,
  wrong,
  gpu,
  origin,
  from,
  to,
  executor,
  load,
  sub_executors,
  ignored,
};

Field field_named(std::string_view heading);

/// The field of each column. Where two columns name one field, the one that has the dataset's own
/// name for it is read. Throws BadInput if a heading is repeated.
std::vector<Field> fields_named(const Tokens& headings);

/// Whether the text is empty, or "-", "N/A" or the like.
bool is_no_value(std::string_view text);

class Record {
 public:
  /// Empty if the row has no value there.
  std::string_view operator[](Field field) const { return text_[static_cast<int>(field)]; }

  /// Takes "-", "N/A" and the like for no value.
  void set(Field field, std::string_view text);

  bool has(Field field) const { return !(*this)[field].empty(); }

 private:
  std::array<std::string_view, static_cast<int>(Field::ignored) + 1> text_;
};

/// These read one value. They throw BadInput, which names the value as `what` if they take that.
Bytes size_from(std::string_view text);
Time time_from(std::string_view text);
int count_from(std::string_view text, std::string_view what, int most);
bool flag_from(std::string_view text, std::string_view what);

/// Reads a count of wrong values, or the largest error that the benchmarks printed until 2022.
std::uint64_t wrong_from(std::string_view text, const Measurement& row);

/// Sets the row's algorithm and variant, or its foreign algorithm. False for an unknown name.
bool name_algorithm(Measurement& row, std::string_view name);

/// "mi355x" for "AMD Instinct MI355X", and "a100" for "A100-SXM4-40GB": as presets are named.
std::string gpu_model(std::string_view product);

}  // namespace lockstep::tuner
