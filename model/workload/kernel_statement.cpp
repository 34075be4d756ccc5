#include "model/workload/kernel_statement.hpp"

#include "model/names.hpp"

namespace lockstep {
namespace {

constexpr std::int64_t kLargestExtent = std::int64_t{1} << 40U;

double parse_extent(std::string_view word, std::string_view what) {
  return static_cast<double>(number_within<std::int64_t>(word, what, 1, kLargestExtent));
}

/// Reads "8x128x64", which must have as many parts as `form`.
std::vector<double> parse_extents(std::string_view text, std::string_view form) {
  const std::string folded = canonical(text);
  std::vector<double> extents;
  for (const std::string_view word : split_list(folded, 'x'))
    extents.push_back(parse_extent(word, "a kernel's size"));
  if (extents.size() != split_list(form, 'x').size() || text.find('-') != std::string_view::npos)
    throw BadInput("expected {}, not '{}'", form, text);
  return extents;
}

/// Whether the option is `other` rather than `usual`, which it is by default.
bool takes_other(Statement& statement, const std::string& key, std::string_view usual,
                 std::string_view other) {
  return statement.take_either(key, usual, other, usual) == other;
}

std::string words_of(const MatmulKernel& product) {
  return fmt::format("matmul={:.0f}x{:.0f}x{:.0f} batch={:.0f} dtype={}", product.rows,
                     product.columns, product.depth, product.batch, product.type);
}

std::string words_of(const AttentionKernel& attention) {
  return fmt::format("attention={:.0f}x{:.0f}x{:.0f}x{:.0f}{}{}", attention.heads,
                     attention.queries, attention.keys, attention.width,
                     attention.causal ? " mask=causal" : "",
                     attention.backward ? " pass=backward" : "");
}

std::string words_of(const MemoryKernel& traffic) {
  return fmt::format("memory={:.0f}{}", traffic.bytes, traffic.of_weights ? " of=weights" : "");
}

}  // namespace

ComputeKernel parse_kernel(Statement& statement) {
  if (const auto shape = statement.take("matmul")) {
    const std::vector<double> extents = parse_extents(*shape, "ROWSxCOLUMNSxDEPTH");
    return MatmulKernel{extents[0], extents[1], extents[2],
                        parse_extent(statement.take("batch").value_or("1"), "batch"),
                        parse<DataType>(statement.take("dtype").value_or("bf16"))};
  }
  if (const auto shape = statement.take("attention")) {
    const std::vector<double> extents = parse_extents(*shape, "HEADSxQUERIESxKEYSxWIDTH");
    return AttentionKernel{extents[0],
                           extents[1],
                           extents[2],
                           extents[3],
                           takes_other(statement, "mask", "none", "causal"),
                           takes_other(statement, "pass", "forward", "backward")};
  }
  if (const auto size = statement.take("memory"))
    return MemoryKernel{static_cast<double>(parse_bytes(*size).count),
                        takes_other(statement, "of", "activations", "weights")};
  throw BadInput("'kernel' needs matmul=, attention= or memory=");
}

std::string kernel_words(const ComputeKernel& kernel) {
  return std::visit([](const auto& kind) { return words_of(kind); }, kernel);
}

}  // namespace lockstep
