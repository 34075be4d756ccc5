// lockstep probe: times plain transfers over links and NICs, and names the device that is slow.
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "base/files.hpp"
#include "cli/command.hpp"
#include "cli/output.hpp"
#include "cli/probe_output.hpp"
#include "cli/terminal.hpp"
#include "model/machine/machine_file.hpp"
#include "probe/real.hpp"
#include "probe/simulated.hpp"
#include "probe/syntax.hpp"
#include "tasks/data_options.hpp"
#include "tasks/dataset_output.hpp"
#include "tasks/shape_options.hpp"

namespace lockstep::cli {
namespace {

enum class ProbeBackend : std::uint8_t { gpu, cpu, sim };
enum class ProbeMemory : std::uint8_t { gpu, uncached, host, pageable };

}  // namespace
}  // namespace lockstep::cli

template <>
struct lockstep::Spelling<lockstep::cli::ProbeBackend> {
  static constexpr std::string_view what = "backend";
  static constexpr std::array names{"gpu", "cpu", "sim"};
};

template <>
struct lockstep::Spelling<lockstep::cli::ProbeMemory> {
  static constexpr std::string_view what = "kind of memory";
  static constexpr std::array names{"gpu", "uncached", "host", "pageable"};
};

namespace lockstep::cli {
namespace {

using probe::Preset;

struct ProbeFlags {
  std::string what;
  std::vector<std::string> arguments;
  std::optional<ProbeBackend> backend;
  tasks::ShapeOptions shape;
  tasks::SweepOptions sweep{.first = 256_MiB, .last = 256_MiB};
  probe::Disturbance disturbance;
  /// The flags that have a variable too, to be applied after the variables.
  std::vector<std::function<void(probe::Options&)>> overrides;
  double tolerance = 0.15;
  double timeout_s = 10;
  bool strict = false;
  std::optional<bool> summary;
  std::string report;
  std::string saved_machine;
  Format format = Format::table;
};

/// What the positional arguments ask for, in TransferBench's order.
struct ProbeRequest {
  Preset preset = Preset::cmdline;
  std::optional<Bytes> bytes;
  std::string transfers;
  std::string origin = "cmdline";
};

ProbeRequest request_of(const ProbeFlags& flags) {
  ProbeRequest request;
  std::span<const std::string> rest = flags.arguments;
  const std::optional<Preset> preset = find_named<Preset>(flags.what);
  request.preset = preset.value_or(Preset::cmdline);
  if (!preset) {
    if (!std::filesystem::exists(flags.what)) {
      throw BadInput("'{}' is neither a file nor a preset: {}", flags.what,
                     fmt::join(Spelling<Preset>::names, " "));
    }
    request.origin = flags.what;
    request.transfers = read_file(flags.what, probe::kMaxTransferFileBytes);
  } else if (preset == Preset::cmdline) {
    const std::size_t sizes = rest.size() > 1 ? 1 : 0;
    request.transfers = fmt::format("{}", fmt::join(rest.subspan(sizes), " "));
    rest = rest.first(sizes);
  }
  if (rest.size() > 1) throw BadInput("'{}' is not expected after the size", rest[1]);
  if (!rest.empty()) request.bytes = parse_bytes(rest.front());
  return request;
}

std::vector<Bytes> probe_sizes(const ProbeFlags& flags, const CLI::App& app,
                               const ProbeRequest& request, ProbeBackend backend) {
  tasks::SweepOptions sweep = flags.sweep;
  if (app.count("--bytes") + app.count("-b") + app.count("-e") == 0) {
    const Bytes usual = backend == ProbeBackend::cpu            ? 8_MiB
                        : request.preset == Preset::healthcheck ? 64_MiB
                                                                : sweep.first;
    sweep.first = sweep.last = request.bytes.value_or(usual);
  } else if (request.bytes) {
    throw BadInput("the size is given twice");
  }
  if (sweep.last == 0_B) sweep = {1_KiB, 512_MiB, sweep.factor};
  return sweep.sizes();
}

std::unique_ptr<probe::Backend> open_probe(const ProbeFlags& flags, const CLI::App& app,
                                           ProbeBackend backend, Preset preset,
                                           const probe::Options& options) {
  if (backend == ProbeBackend::sim) {
#ifdef LOCKSTEP_SIM
    return probe::open_simulated(probe::site_of(flags.shape.topology(terminal())),
                                 flags.disturbance);
#else
    throw BadInput("this build has no simulator");
#endif
  }
  for (const char* flag : {"--fault", "--noise", "--nodes", "--layout", "--ranks-per-node"}) {
    if (app.count(flag) == 0) continue;
    throw BadInput(
        "{} is for --backend sim. A real probe has a node for each process of mpirun, srun or "
        "torchrun",
        flag);
  }
  probe::RealOptions real{
      .settings = tuner::Settings::from_environment(),
      .opens_nics = preset != Preset::p2p && preset != Preset::a2asweep && options.queue_pairs > 0,
      .nic_timeout = std::chrono::duration<double>(flags.timeout_s)};
  real.settings.backend =
      backend == ProbeBackend::cpu ? tuner::BackendKind::cpu : tuner::BackendKind::gpu;
  if (options.gpus <= kMaxDevicesPerNode) real.cpu_devices = std::max(options.gpus, 1);
  if (!flags.shape.machine.empty())
    real.machine = tasks::machine_named(terminal(), flags.shape.machine);
  return probe::open_real(real);
}

void warn_of_site(const probe::Site& site, Preset preset) {
  if (preset != Preset::nicp2p && preset != Preset::nicrings && preset != Preset::healthcheck)
    return;
  if (!site.rdma)
    warn({{preset == Preset::healthcheck ? "no node has an RDMA NIC"
                                         : "no node has an RDMA NIC, so this measures TCP"}});
  for (int number = 0; const probe::Node& node : site.nodes) {
    if (node.nics.size() < site.machine.nics.size()) {
      warn({{fmt::format("node {} has {} NICs of {}", number, node.nics.size(),
                         site.machine.nics.size())}});
    }
    ++number;
  }
}

/// A line every two seconds, and one at the end.
probe::OnRound progress_lines() {
  using Clock = std::chrono::steady_clock;
  return [began = Clock::now(), shown = Clock::now()](std::size_t done, std::size_t total) mutable {
    if (done < total && Clock::now() - shown < std::chrono::seconds(2)) return;
    const double taken = std::chrono::duration<double>((shown = Clock::now()) - began).count();
    fmt::print(stderr, "{} of {} transfers in {:.1f} s, {:.0f} s remaining\n", done, total, taken,
               taken * static_cast<double>(total - done) / static_cast<double>(done));
  };
}

std::vector<probe::Section> sections_at(std::span<const Bytes> sizes, const ProbeRequest& request,
                                        const probe::Site& site, const probe::Options& options) {
  std::vector<probe::Section> all;
  std::size_t transfers = 0;
  for (const Bytes size : sizes) {
    const bool custom = request.preset == Preset::cmdline;
    const Bytes bytes = sizes.size() > 1 ? round_up(size, 4_B) : size;
    for (probe::Section& section :
         custom ? probe::parse_transfers(request.transfers, request.origin, site, bytes)
                : probe::sections_of(request.preset, site, options, bytes)) {
      if (!custom) section.title += fmt::format(", {} each", readable(bytes));
      for (const probe::Round& round : section.rounds) transfers += round.size();
      all.push_back(std::move(section));
    }
    if (transfers > probe::kMaxTransfers)
      throw BadInput("the sweep has over {} transfers", probe::kMaxTransfers);
  }
  return all;
}

Exit run_probe(const ProbeFlags& flags, const CLI::App& app) {
  const ProbeRequest request = request_of(flags);
  probe::Options options = probe::options_for(request.preset, std::getenv);
  for (const auto& apply : flags.overrides) apply(options);
  const ProbeBackend kind =
      flags.backend ? *flags.backend
                    : parse<ProbeBackend>(name_of(tuner::Settings::from_environment().backend));
  const std::vector<Bytes> sizes = probe_sizes(flags, app, request, kind);
  const std::unique_ptr<probe::Backend> backend =
      open_probe(flags, app, kind, request.preset, options);

  probe::Results results{backend->site(), backend->origin()};
  if (backend->leads()) {
    tasks::check_outputs({flags.report, flags.saved_machine},
                         {request.origin, flags.shape.machine});
    warn(options.warnings);
    warn_of_site(results.site, request.preset);
  }
  results.series =
      survey(*backend, sections_at(sizes, request, results.site, options), options.repetitions,
             flags.tolerance, backend->leads() ? progress_lines() : nullptr);
  // Only the leader has a verdict: a launcher would end it as soon as another process failed.
  if (!backend->leads()) return Exit::fine;
  with_stopwatch("diagnosing", [&] {
    results.findings = diagnose(results.series, results.site, flags.tolerance);
  });
  print_probe(flags.format, results, request.preset,
              flags.summary.value_or(isatty(STDOUT_FILENO) != 0 && is_long(results)));
  if (!flags.report.empty()) page_of(results, "Probe: " + flags.what).save(flags.report);
  if (!flags.saved_machine.empty()) {
    write_file(flags.saved_machine, machine_toml(results.degraded_machine()));
  }

  return results.failed() || (flags.strict && !results.findings.empty()) ? Exit::finding
                                                                         : Exit::fine;
}

void use_memory(probe::Side& side, const std::string& name) {
  const auto memory = parse<ProbeMemory>(name);
  side = {
      .on_host = memory == ProbeMemory::host || memory == ProbeMemory::pageable,
      .gpu = memory == ProbeMemory::uncached ? probe::Storage::uncached : probe::Storage::device,
      .host = memory == ProbeMemory::pageable ? probe::Storage::pageable : probe::Storage::pinned};
}

void declare_preset_flags(CLI::App& app, ProbeFlags& flags) {
  using probe::Options;
  const auto option = [&]<typename Value>(const char* name, const char* help,
                                          void (*set)(Options&, Value)) {
    using Stored = std::remove_cvref_t<Value>;
    const auto keep = [&flags, set](const Stored& value) {
      flags.overrides.emplace_back([set, value](Options& options) { set(options, value); });
    };
    return app.add_option_function<Stored>(name, keep, help);
  };
  const auto flag = [&](const char* name, const char* help, void (*set)(Options&)) {
    app.add_flag_callback(name, [&flags, set] { flags.overrides.emplace_back(set); }, help);
  };
  const CLI::Range sub_executors(probe::kBestCount, probe::kMaxSubExecutors);
  flag("--parallel", "nicp2p: run pairs that share no NIC at once",
       [](Options& o) { o.parallel_nodes = true; });
  flag("--rows", "nicp2p: a row for each pair, not a matrix", [](Options& o) { o.matrix = false; });
  flag("--read", "The destination reads, and the source does not write",
       [](Options& o) { o.read = true; });
  flag("--dma", "Use copy engines, not kernels", [](Options& o) { o.dma = true; });
  option(
      "--queue-pairs", "Of each NIC transfer (default 1)",
      +[](Options& o, int n) { o.queue_pairs = n; })
      ->check(CLI::Range(1, probe::kMaxQueuePairs));
  option(
      "--memory", "gpu, uncached, host or pageable", +[](Options& o, const std::string& name) {
        use_memory(o.source, name);
        o.sink = o.source;
      });
  option(
      "--nics", "Only the NICs whose whole names match this regular expression",
      +[](Options& o, const std::string& pattern) { o.nics = pattern; });
  option(
      "--gpus,--ranks",
      "Only the first so many GPUs; on the CPU, the devices that stand in for them (default 4)",
      +[](Options& o, int n) { o.gpus = n; })
      ->check(CLI::Range(1, kMaxDevicesPerNode));
  option(
      "--lanes", "Thread blocks of each transfer, or 0 to find the best count; a list for a2asweep",
      +[](Options& o, const std::vector<int>& list) { o.sub_executors = list; })
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(sub_executors);
  option(
      "-n,--iters", "Timed runs of each transfer (default 10)",
      +[](Options& o, int n) { o.repetitions.iterations = n; })
      ->check(CLI::Range(1, 1'000'000));
  option(
      "-w,--warmup", "Untimed runs before them (default 3)",
      +[](Options& o, int n) { o.repetitions.warmups = n; })
      ->check(CLI::Range(0, 1'000'000));
}

Action declare_probe(CLI::App& app) {
  const auto owner = std::make_shared<ProbeFlags>();
  ProbeFlags& flags = *owner;
  app.add_option(
         "PRESET", flags.what,
         fmt::format("A file of transfers, or one of: {}", fmt::join(Spelling<Preset>::names, " ")))
      ->required();
  app.add_option("ARGUMENTS", flags.arguments,
                 "The size of each transfer, or 0 for a sweep; and after cmdline, the transfers");
  app.add_option_function<std::string>(
      "--backend", [&flags](const std::string& name) { flags.backend = parse<ProbeBackend>(name); },
      "gpu (default), cpu or sim");
  flags.shape.add_to(app);
  flags.sweep.add_to(app);
  declare_preset_flags(app, flags);
  app.add_option("--fault", flags.disturbance.faults,
                 "sim: a slow or dead NIC, link or node, such as slow-nic:1:3:0.25")
      ->allow_extra_args(false);
  app.add_option("--noise", flags.disturbance.noise,
                 "sim: relative deviation of each time, such as 0.03")
      ->check(CLI::Range(0.0, 1.0));
  app.add_option("--seed", flags.disturbance.seed, "sim: of the noise");
  app.add_option("--tolerance", flags.tolerance, "How far under the usual rate a transfer is slow")
      ->capture_default_str()
      ->check(CLI::Range(0.001, 0.999));
  app.add_option("--timeout", flags.timeout_s,
                 "Seconds after which one run of a NIC transfer has failed")
      ->capture_default_str()
      ->check(CLI::Range(0.001, 86400.0));
  app.add_flag("--strict", flags.strict, "Exit 1 if a culprit is named");
  app.add_flag_callback(
      "--summary", [&flags] { flags.summary = true; },
      "Leave the single transfers out of the table: the default for a long one on a terminal");
  app.add_flag_callback(
         "--all", [&flags] { flags.summary = false; }, "Print every transfer, even on a terminal")
      ->excludes("--summary");
  app.add_option("--report", flags.report, "Write an HTML page with heat maps")->type_name("FILE");
  app.add_option(
         "--save-machine", flags.saved_machine,
         "Write a machine file that lists the slow and dead NICs and links, for plans to use")
      ->type_name("FILE");
  add_format_option(app, flags.format);
  return [owner, &app] { return run_probe(*owner, app); };
}

const Command kProbe(
    "probe", "Measure links and NICs, and name the slow one",
    "lockstep probe nicp2p --backend sim --machine mi300x --nodes 2 --fault slow-nic:1:3:0.25",
    declare_probe);

}  // namespace
}  // namespace lockstep::cli
