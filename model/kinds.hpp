// The project's vocabulary. Kernels include this header; model/names.hpp has the spellings.
#pragma once

#include <cstdint>

#include "base/units.hpp"

namespace lockstep {

enum class Collective : std::uint8_t {
  allreduce,
  allgather,
  reducescatter,
  broadcast,
  reduce,
  alltoall,
  alltoallv,
  gather,
  scatter,
  sendrecv,
  putsignal,  ///< only a pattern to time, and no Call: see model/algorithms/one_sided.hpp
};

enum class Algorithm : std::uint8_t {
  ring,
  tree,
  direct,
  hierarchical,
  ce,
  doubling,
  butterfly,
  rail,
  schedule,
};

/// Only direct all-reduce has variants.
enum class Variant : std::uint8_t { none, oneshot, twoshot };

enum class Protocol : std::uint8_t { ll, ll128, simple };

/// In the order of ncclDataType_t. Capabilities::fp8_fnuz gives the encoding of the last two.
enum class DataType : std::uint8_t {
  int8,
  uint8,
  int32,
  uint32,
  int64,
  uint64,
  float16,
  float32,
  float64,
  bfloat16,
  fp8_e4m3,
  fp8_e5m2,
};

/// In the order of ncclRedOp_t, then the pre-multiplied sum.
enum class Operator : std::uint8_t { sum, prod, max, min, avg, premulsum };

constexpr Bytes size_of(DataType type) {
  switch (type) {
    case DataType::int64:
    case DataType::uint64:
    case DataType::float64: return 8_B;
    case DataType::int32:
    case DataType::uint32:
    case DataType::float32: return 4_B;
    case DataType::float16:
    case DataType::bfloat16: return 2_B;
    default: return 1_B;
  }
}

constexpr bool reduces(Collective c) {
  return c == Collective::allreduce || c == Collective::reducescatter || c == Collective::reduce;
}

constexpr bool has_root(Collective c) {
  return c == Collective::broadcast || c == Collective::reduce || c == Collective::gather ||
         c == Collective::scatter;
}

/// Whether a call is a list of messages, which each rank states for itself.
constexpr bool is_point_to_point(Collective c) {
  return c == Collective::sendrecv || c == Collective::alltoallv;
}

template <typename T>
struct PerProtocol {
  T ll{};
  T ll128{};
  T simple{};

  constexpr const T& operator[](Protocol p) const {
    return p == Protocol::ll ? ll : p == Protocol::ll128 ? ll128 : simple;
  }
  constexpr T& operator[](Protocol p) {
    return p == Protocol::ll ? ll : p == Protocol::ll128 ? ll128 : simple;
  }

  friend bool operator==(const PerProtocol&, const PerProtocol&) = default;
};

}  // namespace lockstep
