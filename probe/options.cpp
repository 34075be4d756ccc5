// TransferBench's environment variables, as its documentation for 1.66 gives them.
#include "base/tokens.hpp"
#include "probe/presets.hpp"

namespace lockstep::probe {
namespace {

/// Each function leaves its target alone if the variable is unset or empty.
class VariableReader {
 public:
  explicit VariableReader(const Environment& environment) : environment_(environment) {}

  std::string_view text(const char* name) const {
    const char* value = environment_(name);
    return without_blanks(value != nullptr ? value : "");
  }

  template <typename Target>
  void number(const char* name, Target& target, int least, int most) const {
    if (!text(name).empty()) target = checked(name, text(name), least, most);
  }

  template <typename Target>
  void flag(const char* name, Target& target) const {
    if (!text(name).empty()) target = checked(name, text(name), 0, 1) == 1;
  }

  void list(const char* name, std::vector<int>& target, int most, int least = 1) const {
    if (text(name).empty()) return;
    target.clear();
    for (const std::string_view item : split_list(text(name), ',')) {
      target.push_back(checked(name, item, least, most));
    }
  }

  void rate(const char* name, Rate& target) const {
    if (!text(name).empty()) target = Rate::gb_per_s(checked(name, text(name), 1e-3, 1e6));
  }

  /// A GPU's kinds are default, fine-grained and uncached. The host's are four that are pinned,
  /// and then pageable.
  void memory(const char* name, Side& side, bool on_host) const {
    if (text(name).empty()) return;
    const int kind = checked(name, text(name), 0, on_host ? 4 : 2);
    if (on_host) {
      side.host = kind == 4 ? Storage::pageable : Storage::pinned;
    } else {
      side.gpu = kind == 0 ? Storage::device : Storage::uncached;
    }
  }

  template <typename Number>
  Number checked(const char* name, std::string_view word, Number least, Number most) const {
    const std::optional<Number> value = number_in<Number>(word);
    if (!value || !(*value >= least && *value <= most)) {
      throw BadInput("{} is '{}': expected a number from {} to {}", name, text(name), least, most);
    }
    return *value;
  }

 private:
  const Environment& environment_;
};

void read_nicp2p(const VariableReader& read, Options& options) {
  options.source.gpu = options.sink.gpu = Storage::uncached;
  read.number("NUM_QUEUE_PAIRS", options.queue_pairs, 1, kMaxQueuePairs);
  read.flag("USE_REMOTE_READ", options.read);
  read.flag("OUTPUT_FORMAT", options.matrix);
  read.flag("USE_CPU_SRC_MEM", options.source.on_host);
  read.flag("USE_CPU_DST_MEM", options.sink.on_host);
  read.memory("SRC_MEM_TYPE", options.source, options.source.on_host);
  read.memory("DST_MEM_TYPE", options.sink, options.sink.on_host);
  read.flag("PARALLEL_NODE", options.parallel_nodes);
  read.number("NIC_PARALLEL_LEVEL", options.parallel_nics, 1, kMaxSubExecutors);
}

void read_nicrings(const VariableReader& read, Options& options) {
  read.number("NUM_QUEUE_PAIRS", options.queue_pairs, 1, kMaxQueuePairs);
  read.flag("USE_RDMA_READ", options.read);
  read.flag("USE_CPU_MEM", options.source.on_host);
  read.memory("MEM_TYPE", options.source, options.source.on_host);
  options.sink = options.source;
}

void read_p2p(const VariableReader& read, Options& options) {
  read.flag("USE_GPU_DMA", options.dma);
  read.flag("USE_REMOTE_READ", options.read);
  read.list("NUM_GPU_SE", options.sub_executors, kMaxSubExecutors, kBestCount);
  read.number("NUM_CPU_SE", options.cpu_threads, 1, kMaxSubExecutors);
  read.number("NUM_CPU_DEVICES", options.numa_nodes, 0, kMaxSubExecutors);
  read.memory("USE_FINE_GRAIN", options.source, false);
  read.memory("GPU_MEM_TYPE", options.source, false);
  read.memory("CPU_MEM_TYPE", options.source, true);
  options.sink = options.source;
  int mode = 0;
  read.number("P2P_MODE", mode, 0, 2);
  options.one_way = mode != 2;
  options.both_ways = mode != 1;
}

void read_a2a(const VariableReader& read, Options& options, bool sweeps) {
  options.source.gpu = Storage::uncached;
  options.queue_pairs = 0;
  options.sub_executors = sweeps ? std::vector{4, 8, 12, 16, 24, 32} : std::vector{8};
  read.list(sweeps ? "NUM_SUB_EXECS" : "NUM_SUB_EXEC", options.sub_executors, kMaxSubExecutors,
            kBestCount);
  read.flag("A2A_DIRECT", options.direct_only);
  read.flag("A2A_LOCAL", options.local);
  read.flag("USE_REMOTE_READ", options.read);
  read.memory("USE_FINE_GRAIN", options.source, false);
  read.memory("MEM_TYPE", options.source, false);
  options.sink = options.source;
  if (sweeps) {
    read.list("BLOCKSIZES", options.block_sizes, kMaxSubExecutors);
  } else {
    read.flag("USE_DMA_EXEC", options.dma);
    read.number("NUM_QUEUE_PAIRS", options.queue_pairs, 0, kMaxQueuePairs);
  }
  if (const Tokens counts = split_list(read.text("A2A_MODE"), ':'); counts.size() == 2) {
    options.sources = read.checked("A2A_MODE", counts[0], 0, 16);
    options.sinks = read.checked("A2A_MODE", counts[1], 0, 16);
  } else {
    int mode = 0;
    read.number("A2A_MODE", mode, 0, 2);
    options.sinks = mode == 1 ? 0 : 1;
    options.sources = mode == 2 ? 0 : 1;
  }
}

}  // namespace

Options options_for(Preset preset, const Environment& environment) {
  constexpr int kLongestSeconds = 86'400;
  const VariableReader read(environment);
  Options options{.nics = std::string(read.text("TB_NIC_FILTER"))};
  read.number("NUM_ITERATIONS", options.repetitions.iterations, -kLongestSeconds, kMaxIterations);
  if (options.repetitions.iterations == 0) {
    throw BadInput("NUM_ITERATIONS=0 would never end: give a count, or -N for N seconds");
  }
  read.number("NUM_WARMUPS", options.repetitions.warmups, 0, kMaxIterations);
  read.number("NUM_GPU_DEVICES", options.gpus, 0, kMaxSubExecutors);
  read.list("GFX_BLOCK_SIZE", options.block_sizes, kMaxSubExecutors);
  switch (preset) {
    case Preset::nicp2p: read_nicp2p(read, options); break;
    case Preset::nicrings: read_nicrings(read, options); break;
    case Preset::p2p: read_p2p(read, options); break;
    case Preset::a2a:
    case Preset::a2asweep: read_a2a(read, options, preset == Preset::a2asweep); break;
    case Preset::healthcheck:
      options.sub_executors = {8};
      read.rate("LIMIT_UDIR", options.floors.host);
      read.rate("LIMIT_BDIR", options.floors.host_two_way);
      read.rate("LIMIT_A2A", options.floors.gpu_link);
      break;
    case Preset::cmdline: break;
  }
  for (const char* name : {"GFX_UNROLL", "UNROLLS", "USE_SPRAY", "NUM_SUBITERATIONS", "BYTE_OFFSET",
                           "BLOCK_BYTES", "FILL_PATTERN", "USE_HSA_DMA", "CU_MASK",
                           "MIN_VAR_SUBEXEC", "MAX_VAR_SUBEXEC", "SHOW_ITERATIONS"}) {
    if (!read.text(name).empty()) options.warnings.push_back(fmt::format("{} has no effect", name));
  }
  return options;
}

}  // namespace lockstep::probe
