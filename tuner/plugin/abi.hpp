// The tuner plugin interface of RCCL and NCCL, versions 2 to 6, in this project's names.
#pragma once

#include <cstddef>
#include <cstdint>

namespace lockstep::tuner::plugin {

enum class Result : int { success = 0, internal_error = 3, invalid_usage = 5 };

/// Later values name collectives that have no choice of algorithm.
enum class Function : int { broadcast, reduce, allgather, reducescatter, allreduce };

/// As NCCL numbers them. RCCL from ROCm 7.2 has one more level before these.
enum class Level : int { warn = 2, info = 3 };
inline constexpr unsigned long kTuningSubsystem = 64;
using Logger = void (*)(Level, unsigned long subsystems, const char* file, int line,
                        const char* format, ...);

/// What a cost table holds for a pair that cannot run. The table is declared `float**`, but it is
/// one contiguous float[algorithms][protocols].
inline constexpr float kUnavailable = -1;

using InitV2 = Result (*)(std::size_t ranks, std::size_t nodes, Logger, void** context);
using InitV5 = Result (*)(void** context, std::uint64_t communicator, std::size_t ranks,
                          std::size_t nodes, Logger, void* domain_info, void* constants);
using ChooseV2 = Result (*)(void* context, Function, std::size_t bytes, int collnet_support,
                            int nvls_support, int pipe_ops, int* algorithm, int* protocol,
                            int* channels);
using ChooseV3 = Result (*)(void* context, Function, std::size_t bytes, int pipe_ops, float** costs,
                            int algorithms, int protocols, int* channels);
using ChooseV4 = Result (*)(void* context, Function, std::size_t bytes, int pipe_ops, float** costs,
                            int algorithms, int protocols, int registered, int* channels);
using ChunkV6 = Result (*)(void* context, Function, std::size_t bytes, int algorithm, int protocol,
                           int channels, std::size_t* chunk);

template <typename Init, typename Choose>
struct Plugin {
  const char* name;
  Init init;
  Choose get_coll_info;
  Result (*destroy)(void* context);
};

using PluginV2 = Plugin<InitV2, ChooseV2>;
using PluginV3 = Plugin<InitV2, ChooseV3>;
using PluginV4 = Plugin<InitV2, ChooseV4>;
using PluginV5 = Plugin<InitV5, ChooseV4>;

struct PluginV6 {
  PluginV5 base;
  ChunkV6 get_chunk_size;
};

}  // namespace lockstep::tuner::plugin
