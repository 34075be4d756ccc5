// liblockstep-tuner.so: makes stock RCCL and NCCL follow the table in NCCL_TUNER_CONFIG_FILE.
#include <dlfcn.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <memory>

#include "tuner/plugin/abi.hpp"
#include "tuner/tables/table.hpp"

namespace lockstep::tuner::plugin {
namespace {

constexpr const char* kPluginName = "Lockstep";
constexpr int kProtocols = every<Protocol>().size();
constexpr int kAlgorithms = every<StockAlgorithm>().size();
constexpr std::array kFunctions{Collective::broadcast, Collective::reduce, Collective::allgather,
                                Collective::reducescatter, Collective::allreduce};

/// A set of these is a Members, with algorithm * kProtocols + protocol as the bit.
constexpr StockAlgorithm algorithm_of(int pair) {
  return static_cast<StockAlgorithm>(pair / kProtocols);
}
constexpr Protocol protocol_of(int pair) { return static_cast<Protocol>(pair % kProtocols); }

template <typename Test>
Members pairs_where(Test test) {
  Members pairs = 0;
  for (int pair = 0; pair < kAlgorithms * kProtocols; ++pair)
    pairs |= test(pair) ? member(pair) : 0;
  return pairs;
}

struct RuleOutcome {
  Members pairs = 0;  ///< none if no rule applies
  int channels = 0;
};

/// One communicator's table.
struct PluginContext {
  Table table;
  Situation job;

  /// As in Lockstep's own selection, each rule narrows the pairs unless it would leave none.
  RuleOutcome judge(Function function, std::size_t bytes, int pipe_ops,
                    std::optional<bool> registered, Members available) const {
    if (static_cast<std::size_t>(function) >= kFunctions.size()) return {};
    Situation call = job;
    call.set(Fact::collective, kFunctions[static_cast<std::size_t>(function)]);
    call.set(Fact::pipe_ops, pipe_ops);
    if (registered) call.set(Fact::registered, *registered);
    call.bytes = {bytes};

    RuleOutcome verdict;
    for (const Rule& rule : table.rules) {
      const Band* band = rule.match(call);
      if (band == nullptr || band->forces_nothing()) continue;
      const Members named = available & pairs_where([&](int pair) {
                              return band->choices.contains(algorithm_of(pair), protocol_of(pair));
                            });
      if (named == 0) continue;
      verdict = {named, verdict.channels > 0 ? verdict.channels : band->channels};
      available = named;
      if (std::has_single_bit(named)) break;
    }
    return verdict;
  }
};

/// Whether the rule depends only on what the library tells a plugin.
bool is_decidable(const Rule& rule) {
  Rule rest = rule;
  for (const Fact known :
       {Fact::collective, Fact::nodes, Fact::ranks, Fact::pipe_ops, Fact::registered}) {
    rest.conditions[known] = {};
  }
  return rest.conditions == PerFact<Condition>{} && rule.archs.empty() && !rule.per_peer &&
         std::ranges::none_of(rule.bands, [](const Band& band) {
           return band.ceiling.chunk_over || band.ceiling.per_channel;
         });
}

/// Whether the logger's library numbers its levels from ERROR. RCCL, which alone exports
/// ncclAllToAllv, began to while its version was 2.27.7.
bool has_error_level(Logger logger) {
  Dl_info place{};
  if (dladdr(reinterpret_cast<void*>(logger), &place) == 0) return false;
  const std::unique_ptr<void, int (*)(void*)> library(
      dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD), dlclose);
  if (!library || dlsym(library.get(), "ncclAllToAllv") == nullptr) return false;
  const auto get_version = reinterpret_cast<int (*)(int*)>(dlsym(library.get(), "ncclGetVersion"));
  int version = 0;
  return get_version != nullptr && get_version(&version) == 0 && version >= 22707;
}

void tell(Logger logger, Level level, const char* text) {
  if (logger == nullptr) return;
  if (has_error_level(logger)) level = static_cast<Level>(static_cast<int>(level) + 1);
  logger(level, kTuningSubsystem, "lockstep-tuner", 0, "TUNER/Lockstep: %s", text);
}

Table plugin_table(Logger logger) {
  const char* path = std::getenv("NCCL_TUNER_CONFIG_FILE");
  if (path == nullptr || *path == '\0') {
    tell(logger, Level::warn, "NCCL_TUNER_CONFIG_FILE is not set, so nothing is tuned");
    return {};
  }
  Table table = load_table(path);
  for (const std::string& flaw : flaws(table, Reader::stock))
    tell(logger, Level::warn, flaw.c_str());
  std::erase_if(table.rules, [&](const Rule& rule) {
    if (is_decidable(rule)) return false;
    tell(logger, Level::warn,
         fmt::format("{}:{}: ignored, as a plugin is not told what the rule depends on", path,
                     rule.line)
             .c_str());
    return true;
  });
  tell(logger, Level::info, fmt::format("{} rules from {}", table.rules.size(), path).c_str());
  return table;
}

/// A rank that went on without the table would choose differently from the others, and hang them.
Result init_v2(std::size_t ranks, std::size_t nodes, Logger logger, void** context) noexcept {
  *context = nullptr;
  try {
    auto made = std::make_unique<PluginContext>(PluginContext{plugin_table(logger)});
    made->job.set(Fact::ranks, std::max<std::size_t>(ranks, 1));
    made->job.set(Fact::nodes, nodes);
    // What is left is searched on every call.
    std::erase_if(made->table.rules, [&](const Rule& rule) {
      return !rule.conditions[Fact::ranks].accepts(ranks) ||
             !rule.conditions[Fact::nodes].accepts(nodes);
    });
    *context = made.release();
    return Result::success;
  } catch (const std::exception& error) {
    tell(logger, Level::warn, error.what());
    return Result::invalid_usage;
  }
}

Result init_v5(void** context, std::uint64_t /*communicator*/, std::size_t ranks, std::size_t nodes,
               Logger logger, void* /*domain_info*/, void* /*constants*/) noexcept {
  return init_v2(ranks, nodes, logger, context);
}

Result destroy(void* context) noexcept {
  delete static_cast<PluginContext*>(context);
  return Result::success;
}

/// Of the pairs that the table leaves, the one that the library thinks cheapest gets a cost of 0.
Result edit_costs(void* context, Function function, std::size_t bytes, int pipe_ops, float** table,
                  int algorithms, int protocols, std::optional<bool> registered,
                  int* channels) noexcept {
  if (context == nullptr) return Result::internal_error;
  const auto cost = [&](int pair) -> float& {
    return reinterpret_cast<float*>(table)[pair / kProtocols * protocols + pair % kProtocols];
  };
  const Members available = pairs_where([&](int pair) {
    return pair / kProtocols < algorithms && pair % kProtocols < protocols &&
           cost(pair) != kUnavailable;
  });
  const RuleOutcome verdict =
      static_cast<PluginContext*>(context)->judge(function, bytes, pipe_ops, registered, available);
  if (verdict.pairs == 0) return Result::success;
  int best = std::countr_zero(verdict.pairs);
  for (int pair = best; pair < kAlgorithms * kProtocols; ++pair) {
    if ((verdict.pairs & member(pair)) != 0 && cost(pair) < cost(best)) best = pair;
  }
  cost(best) = 0;
  if (verdict.channels > 0) *channels = verdict.channels;
  return Result::success;
}

/// Version 2 has no cost table, so only a single pair can be named. Nor does it say whether LL128
/// can run, and RCCL 2.21 would answer with LL's code on any GPU but gfx90a, so that is never
/// named.
Result choose_v2(void* context, Function function, std::size_t bytes, int collnet_support,
                 int nvls_support, int pipe_ops, int* algorithm, int* protocol,
                 int* channels) noexcept {
  if (context == nullptr) return Result::internal_error;
  const Members available = pairs_where([&](int pair) {
    if (protocol_of(pair) == Protocol::ll128) return false;
    const bool simple = protocol_of(pair) == Protocol::simple;
    const bool allreduce = function == Function::allreduce;
    const bool rooted = function == Function::broadcast || function == Function::reduce;
    switch (algorithm_of(pair)) {
      case StockAlgorithm::ring: return true;
      case StockAlgorithm::tree: return allreduce;
      case StockAlgorithm::collnet_direct: return collnet_support != 0 && simple && !rooted;
      case StockAlgorithm::collnet_chain: return collnet_support != 0 && simple && allreduce;
      case StockAlgorithm::nvls: return nvls_support != 0 && simple && !rooted;
      case StockAlgorithm::nvls_tree: return nvls_support != 0 && simple && allreduce;
      default: return false;
    }
  });
  const RuleOutcome verdict = static_cast<PluginContext*>(context)->judge(function, bytes, pipe_ops,
                                                                          std::nullopt, available);
  if (!std::has_single_bit(verdict.pairs)) return Result::success;
  *algorithm = std::countr_zero(verdict.pairs) / kProtocols;
  *protocol = std::countr_zero(verdict.pairs) % kProtocols;
  if (verdict.channels > 0) *channels = verdict.channels;
  return Result::success;
}

Result choose_v3(void* context, Function function, std::size_t bytes, int pipe_ops, float** costs,
                 int algorithms, int protocols, int* channels) noexcept {
  return edit_costs(context, function, bytes, pipe_ops, costs, algorithms, protocols, std::nullopt,
                    channels);
}

Result choose_v4(void* context, Function function, std::size_t bytes, int pipe_ops, float** costs,
                 int algorithms, int protocols, int registered, int* channels) noexcept {
  return edit_costs(context, function, bytes, pipe_ops, costs, algorithms, protocols,
                    registered != 0, channels);
}

Result keep_chunk_size(void* /*context*/, Function /*function*/, std::size_t /*bytes*/,
                       int /*algorithm*/, int /*protocol*/, int /*channels*/,
                       std::size_t* /*chunk*/) noexcept {
  return Result::success;
}

constexpr PluginV5 kPluginV5{kPluginName, init_v5, choose_v4, destroy};

}  // namespace

#pragma GCC visibility push(default)
extern "C" {
PluginV2 ncclTunerPlugin_v2{kPluginName, init_v2, choose_v2, destroy};
PluginV3 ncclTunerPlugin_v3{kPluginName, init_v2, choose_v3, destroy};
PluginV4 ncclTunerPlugin_v4{kPluginName, init_v2, choose_v4, destroy};
PluginV5 ncclTunerPlugin_v5 = kPluginV5;
PluginV6 ncclTunerPlugin_v6{kPluginV5, keep_chunk_size};
}
#pragma GCC visibility pop

}  // namespace lockstep::tuner::plugin
