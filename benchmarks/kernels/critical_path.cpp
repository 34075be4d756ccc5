// Estimates the kernels' times with the emulator's meter, beside the yardsticks'.
#include <CLI/CLI.hpp>

#include "benchmarks/kernels/yardsticks.hpp"
#include "model/machine/machine_file.hpp"
#include "model/names.hpp"
#include "tests/rig/metered_costs.hpp"

namespace lockstep::benchmarks {
namespace {

/// LL doubles the bytes, and one-shot sends them to everyone. The meter sees neither cost, so the
/// push is the yardstick only for sizes at which latency rules.
constexpr Bytes kLargestPush = 32_KiB;

struct Options {
  std::vector<std::string> collectives{"allreduce", "allgather", "reducescatter", "alltoall"};
  std::vector<std::string> sizes{"1K",  "2K",  "4K",   "8K",   "16K",
                                 "32K", "64K", "128K", "256K", "512K"};
  std::vector<int> registered{0, 1};
  std::string type = "float";
  std::string arch = "gfx950";
  std::string format = "table";
  test::MeteredCall call;
  bool optimistic = false;
  bool lists = false;
  bool steady = false;
  bool fits = false;

  emulator::Latencies latencies() const {
    return optimistic ? emulator::kOptimistic : emulator::kNominal;
  }
};

class Yardsticks {
 public:
  explicit Yardsticks(const std::string& arch)
      : code_(test::load_code_object(YARDSTICK_FOLDER "/yardsticks." + arch + ".co")) {}

  emulator::Reading meter(Bytes bytes, emulator::Latencies latencies) {
    const bool pushes = bytes <= kLargestPush;
    const auto packs = static_cast<int>(round_up(bytes, kPack * kYardstickRanks) / kPack);
    const int seats = pushes ? packs : packs / kYardstickRanks;
    const int threads = seats <= 64 ? 64 : 256;
    YardstickArguments arguments{.call = 1,
                                 .packs = packs,
                                 .thread_blocks = std::min((seats + threads - 1) / threads, 64),
                                 .threads = threads};
    for (int rank = 0; rank < kYardstickRanks; ++rank) {
      arguments.inputs[rank] = allocate<float>(kPack * packs, rank, true);
      std::fill_n(arguments.inputs[rank], 4 * packs, rank);
      arguments.outputs[rank] = allocate<float>(kPack * packs, rank, true);
      arguments.flags[rank] = allocate<std::uint64_t>(8_KiB, rank, false);
      arguments.inboxes[rank] = allocate<char>(Bytes{kInboxHalf} * 2, rank, false);
    }
    emulator::Streams streams;
    for (; arguments.rank < kYardstickRanks; ++arguments.rank) {
      const std::span given = std::as_bytes(std::span(&arguments, 1));
      streams.push_back({{code_->find(pushes ? "push_one_shot" : "pull_two_shot"),
                          {given.begin(), given.end()},
                          arguments.thread_blocks,
                          threads,
                          arguments.rank,
                          [this](std::uint64_t address) {
                            return std::prev(allocations_.upper_bound(address))->second.first;
                          }}});
    }
    emulator::Meter meter(latencies);
    emulator::Scheduler(0, &meter).run_to_end(std::move(streams));
    for (const float* output : arguments.outputs) {
      if (std::count(output, output + 4L * packs, 28.F) != 4L * packs)
        throw Failure("a yardstick's sum is wrong");
    }
    allocations_.clear();
    return meter.reading();
  }

 private:
  template <typename T>
  T* allocate(Bytes size, int gpu, bool cached) {
    backend::Memory memory = device_->allocate(size, backend::MemoryKind::device);
    const auto begin = reinterpret_cast<std::uintptr_t>(memory.device);
    allocations_[begin] = {{begin, begin + size.count, gpu, cached}, memory};
    return memory.on_device<T>();
  }

  std::unique_ptr<emulator::CodeObject> code_;
  std::shared_ptr<backend::Device> device_ = test::open_plain_cpu(Rank{});
  std::map<std::uint64_t, std::pair<emulator::Allocation, backend::Memory>> allocations_;
};

void print_row(const Options& options, emulator::CodeObject& code, Yardsticks& yardsticks) {
  const test::MeteredCall& call = options.call;
  const auto [choice, reading, listing] =
      test::meter_call(code, call, options.latencies(), options.lists);
  const emulator::Reading bare = yardsticks.meter(call.bytes, options.latencies());
  const emulator::Counts& counts = reading.slowest;
  if (options.format == "csv") {
    fmt::print("{},{},{},{:d},{},{:.3f},{:.3f}\n", call.collective, call.bytes, call.ranks,
               call.options.registered, counts.instructions, reading.us, bare.us);
    return;
  }
  fmt::print(
      "{:<13} {:>8} {:<10} {:<22} {:>6} {:>5} {:>4} {:>8} {:>6.2f} {:>6} {:>6.2f} {:>5.2f}{}\n{}",
      call.collective, readable(call.bytes), call.options.registered ? "windows" : "ordinary",
      fmt::format(
          "{} {} x{}",
          choice.variant == Variant::none ? name_of(choice.algorithm) : name_of(choice.variant),
          choice.protocol, choice.channels),
      counts.instructions, counts.memory_waits, counts.lds_trips, counts.barriers, reading.us,
      bare.slowest.instructions, bare.us, reading.us / bare.us,
      options.steady ? fmt::format(" {:>7.1f}", test::steady_instructions(code, call)) : "",
      listing);
}

void print_fitted_costs(emulator::CodeObject& code) {
  const std::vector<test::CostSample> samples = test::sample_costs(code);
  const MeteredCosts costs = test::fit_costs(samples);
  for (const test::CostSample& sample : samples) {
    fmt::print("# {}: the meter gives {:.2f} us, and the cost model is {:+.0f}% off\n",
               sample.title, sample.metered.count(), 100 * sample.error(costs));
  }
  fmt::print("{}", metered_toml(costs));
}

void print_rows(Options options) {
  const auto code = test::load_kernels(options.arch);
  if (code == nullptr) throw BadInput("this build has no kernels for {}", options.arch);
  if (options.fits) return print_fitted_costs(*code);
  Yardsticks yardsticks(options.arch);
  if (options.format == "csv") {
    fmt::print("collective,bytes,ranks,registered,instructions,kernel_us,yardstick_us\n");
  } else {
    fmt::print("# Estimates for {} ranks, from the emulated {} at {} latencies. No GPU ran.\n",
               options.call.ranks, options.arch, options.optimistic ? "optimistic" : "nominal");
    fmt::print("{:<13} {:>8} {:<10} {:<22} {:>6} {:>5} {:>4} {:>8} {:>6} {:>13} {:>5}{}\n",
               "# collective", "size", "buffers", "choice", "instr", "waits", "lds", "barriers",
               "us", "yardstick", "ratio", options.steady ? " per 16B" : "");
  }
  options.call.options.type = parse<DataType>(options.type);
  for (const int registered : options.registered) {
    for (const std::string& collective : options.collectives) {
      for (const std::string& size : options.sizes) {
        options.call.options.registered = registered != 0;
        options.call.collective = parse<Collective>(collective);
        options.call.bytes = parse_bytes(size);
        print_row(options, *code, yardsticks);
        std::fflush(stdout);
      }
    }
  }
}

int run(int count, char** words) {
  Options options;
  CLI::App app("Estimates the kernels' times with the emulator's meter", "critical-path");
  app.option_defaults()->always_capture_default()->delimiter(',');
  app.add_option("collectives", options.collectives, "The collectives");
  app.add_option("--bytes", options.sizes, "Sizes, as nccl-tests counts them");
  app.add_option("--ranks", options.call.ranks, "Ranks; the yardsticks always have 8")
      ->check(CLI::Range(1, 8));
  app.add_option("--registered", options.registered, "0 for ordinary buffers, 1 for windows");
  app.add_option("--algo", options.call.options.algorithms, "Force an algorithm");
  app.add_option("--proto", options.call.options.protocols, "Force a protocol");
  app.add_option("--channels", options.call.options.channels, "Force the channels");
  app.add_option("--dtype", options.type, "The data type");
  app.add_option("--arch", options.arch, "The GPU")->check(CLI::IsMember({"gfx942", "gfx950"}));
  app.add_option("--format", options.format, "The output")->check(CLI::IsMember({"table", "csv"}));
  app.add_flag("--interpreted", options.call.interpreted, "Use no short kernel");
  app.add_flag("--optimistic", options.optimistic, "Assume the optimistic latencies");
  app.add_flag("--listing", options.lists, "List each critical path by source line");
  app.add_flag("--steady", options.steady, "Add a thread's instructions for each further 16 bytes");
  app.add_flag("--fit", options.fits, "Print the [metered] tables for the GPU's preset instead");
  CLI11_PARSE(app, count, words);
  print_rows(options);
  return 0;
}

}  // namespace
}  // namespace lockstep::benchmarks

int main(int count, char** words) try {
  return lockstep::benchmarks::run(count, words);
} catch (const std::exception& error) {
  std::fprintf(stderr, "critical-path: %s\n", error.what());
  return 1;
}
