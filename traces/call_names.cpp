#include "traces/call_names.hpp"

#include <algorithm>

#include "base/tokens.hpp"
#include "model/names.hpp"

namespace lockstep::traces {

TracedOperation::Kind kind_of_kernel(std::string_view name) {
  if (name.starts_with("void ")) name.remove_prefix(5);
  for (const char* library : {"nccl", "rccl", "msccl"}) {
    if (name.starts_with(library)) return TracedOperation::Kind::call;
  }
  for (const char* mark : {"gemm", "Gemm", "GEMM", "Cijk_", "nvjet", "xmma", "cutlass", "conv",
                           "Conv", "flash", "fmha", "attn", "sdpa", "matmul"}) {
    const std::size_t at = name.find(mark);
    // "fbgemm" is a library of embedding kernels, and "convert" is no convolution.
    if (at != std::string_view::npos && !name.starts_with("fbgemm") &&
        !name.substr(at + 1).starts_with("onvert")) {
      return TracedOperation::Kind::matrix;
    }
  }
  return TracedOperation::Kind::memory;
}

std::optional<TracedCall> call_named(std::string_view name) {
  using enum Collective;
  // A name comes before those that it contains.
  static constexpr auto kNames = std::to_array<std::tuple<std::string_view, Collective, Activity>>({
      {"allreduce", allreduce, {}},
      {"barrier", allreduce, {}},
      {"allgather", allgather, {}},
      {"reducescatter", reducescatter, {}},
      {"alltoall", alltoall, {}},
      {"broadcast", broadcast, {}},
      {"reduce", reduce, {}},
      {"gather", gather, {}},
      {"scatter", scatter, {}},
      {"send", sendrecv, Activity::send},
      {"recv", sendrecv, Activity::receive},
  });
  const std::string plain = canonical(name);
  for (const auto& [word, collective, activity] : kNames) {
    if (!mentions(plain, word)) continue;
    return TracedCall{.collective = collective,
                      .activity = activity,
                      .per_rank = collective == allgather || collective == gather};
  }
  return std::nullopt;
}

std::optional<DataType> type_named(std::string_view name) {
  static constexpr auto kTypes = std::to_array<std::pair<std::string_view, DataType>>({
      {"long", DataType::int64},
      {"float8e4m3", DataType::fp8_e4m3},
      {"float8e5m2", DataType::fp8_e5m2},
      {"byte", DataType::uint8},
      {"bool", DataType::uint8},
      {"unsignedchar", DataType::uint8},
      {"signedchar", DataType::int8},
      {"short", DataType::float16},
  });
  const std::string plain = canonical(name.substr(name.starts_with("c10::") ? 5 : 0));
  for (const auto& [start, type] : kTypes) {
    if (plain.starts_with(start)) return type;
  }
  return find_named<DataType>(plain);
}

}  // namespace lockstep::traces
