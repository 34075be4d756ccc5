// How users write, and output spells, the enumerations of model/kinds.hpp.
#pragma once

#include "base/text.hpp"
#include "model/kinds.hpp"

namespace lockstep {

template <>
struct Spelling<Collective> {
  static constexpr std::string_view what = "collective";
  static constexpr std::array names{"allreduce", "allgather", "reducescatter", "broadcast",
                                    "reduce",    "alltoall",  "alltoallv",     "gather",
                                    "scatter",   "sendrecv",  "putsignal"};
  /// Those that a Call can have, which leaves out putsignal.
  static constexpr std::size_t listed = names.size() - 1;
};

template <>
struct Spelling<Algorithm> {
  static constexpr std::string_view what = "algorithm";
  static constexpr std::array names{"ring",     "tree",      "direct", "hierarchical", "ce",
                                    "doubling", "butterfly", "rail",   "schedule"};
};

template <>
struct Spelling<Variant> {
  static constexpr std::string_view what = "variant";
  static constexpr std::array names{"", "oneshot", "twoshot"};
};

template <>
struct Spelling<Protocol> {
  static constexpr std::string_view what = "protocol";
  static constexpr std::array names{"ll", "ll128", "simple"};
};

template <>
struct Spelling<DataType> {
  static constexpr std::string_view what = "data type";
  static constexpr std::array names{"int8", "uint8", "int32",  "uint32",   "int64",    "uint64",
                                    "half", "float", "double", "bfloat16", "fp8_e4m3", "fp8_e5m2"};
};

template <>
struct Spelling<Operator> {
  static constexpr std::string_view what = "operator";
  static constexpr std::array names{"sum", "prod", "max", "min", "avg", "premulsum"};
};

}  // namespace lockstep
