// lockstep doctor: looks at this host, tries the library on it, and writes a report to send back.
#include <sys/resource.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>

#include "backend/hip/gpu_device.hpp"
#include "backend/net/huge_pages.hpp"
#include "base/files.hpp"
#include "cli/command.hpp"
#include "runtime/network/network.hpp"

namespace lockstep::cli {
namespace {

struct DoctorOptions {
  std::string report = "lockstep-doctor.txt";
  int seconds = 600;
};

/// Goes to standard output and to the file, which is saved line by line: a driver that takes the
/// host down still leaves the report up to that point.
class Checkup {
 public:
  explicit Checkup(DoctorOptions options) : options_(std::move(options)) {}

  template <typename... Arguments>
  void say(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    add(fmt::format(format, std::forward<Arguments>(arguments)...) + '\n');
  }

  void problem(std::string text) {
    say("PROBLEM: {}", text);
    problems_.push_back(std::move(text));
  }

  /// An error in `look` is a problem, and the checkup goes on.
  void section(std::string_view title, const std::function<void(Checkup&)>& look) {
    say("\n== {}", title);
    try {
      look(*this);
    } catch (const std::exception& error) {
      problem(error.what());
    }
  }

  /// Runs a subcommand in a process of its own, so that a crash or a hang is reported too.
  void run(const std::string& arguments) {
    say("$ lockstep {}", arguments);
    const std::string command = fmt::format("timeout --foreground -k 10 {} /proc/{}/exe {} 2>&1",
                                            options_.seconds, getpid(), arguments);
    // NOLINTNEXTLINE(bugprone-command-processor): no part of the command is the user's text
    std::FILE* const output = popen(command.c_str(), "re");
    if (output == nullptr) throw Failure("cannot start a process: {}", std::strerror(errno));
    for (std::array<char, 1024> line{}; std::fgets(line.data(), line.size(), output) != nullptr;) {
      add(line.data());
    }
    constexpr int kTimedOut = 124;
    const int status = pclose(output);
    if (status == 0) return;
    problem(fmt::format("`lockstep {}` {}", arguments,
                        WEXITSTATUS(status) == kTimedOut ? "ran out of time" : "failed"));
  }

  const std::vector<std::string>& problems() const { return problems_; }

 private:
  void add(std::string_view text) {
    text_ += text;
    write_file(options_.report, text_);
    fmt::print("{}", text);
    std::fflush(stdout);
  }

  DoctorOptions options_;
  std::string text_;
  std::vector<std::string> problems_;
};

std::string first_line_of(const char* path) {
  std::string line;
  return std::getline(std::ifstream(path), line) ? line : "unknown";
}

void look_at_host(Checkup& checkup) {
  utsname host{};
  uname(&host);
  checkup.say("{}: {} {} on {}, {} processors", host.nodename, host.sysname, host.release,
              host.machine, sysconf(_SC_NPROCESSORS_ONLN));
  checkup.say("amdgpu driver: {}", first_line_of("/sys/module/amdgpu/version"));
  checkup.say("NUMA balancing: {}", first_line_of("/proc/sys/kernel/numa_balancing"));
  for (const auto& [name, value] : tuner::environment_variables())
    checkup.say("{}={}", name, value);
}

void look_at_gpus(Checkup& checkup) {
  if (access("/dev/kfd", R_OK | W_OK) != 0 && errno == EACCES) {
    checkup.problem("this user may not open /dev/kfd: join the groups render and video");
  }
  if (backend::gpu_count() == 0) checkup.say("No GPU was found. The checks below run on the CPU.");
  for (int gpu = 0; gpu < backend::gpu_count(); ++gpu) {
    const backend::DeviceInfo info = backend::open_gpu(gpu)->info();
    checkup.say("GPU {}: {}, {}, {} compute units, at {}", gpu, info.name, info.arch,
                info.compute_units, info.bus_id);
  }
}

void look_at_nics(Checkup& checkup) {
  const std::vector<net::Port> ports =
      net::open_rdma_ports(runtime::transport_options(tuner::Settings::from_environment(), {}));
  if (ports.empty()) checkup.say("No RDMA port was found. Jobs across hosts will use TCP.");
  for (const net::Port& port : ports) {
    checkup.say("{}: {}", port.name, port.nic ? "usable" : port.problem);
  }
}

void look_at_memory(Checkup& checkup) {
  const auto limit = [](auto resource) {
    rlimit value{};
    getrlimit(resource, &value);
    return value.rlim_cur == RLIM_INFINITY ? "unlimited" : std::to_string(value.rlim_cur);
  };
  checkup.say("locked memory, in bytes: {}", limit(RLIMIT_MEMLOCK));
  checkup.say("open files: {}", limit(RLIMIT_NOFILE));
  checkup.say("transparent huge pages: {}",
              first_line_of("/sys/kernel/mm/transparent_hugepage/enabled"));
  constexpr Bytes kPool = 64_MiB;
  try {
    checkup.say("a staging pool of {} got {} of huge pages", readable(kPool),
                readable(net::HugePages(kPool).coverage()));
  } catch (const Failure& refusal) {
    checkup.say("staging pools will lie on small pages: {}", refusal.what());
  }
}

Exit run_doctor(const DoctorOptions& options) {
  const int gpus = backend::gpu_count();
  const std::string backend = gpus > 0 ? "--backend gpu" : "--backend cpu";
  const std::string job = fmt::format("{} --ranks {}", backend, std::max(gpus, 2));

  Checkup checkup(options);
  checkup.say("Lockstep {}", LOCKSTEP_VERSION);
  checkup.section("Host", look_at_host);
  checkup.section("GPUs", look_at_gpus);
  checkup.section("Links", [&](Checkup&) {
    checkup.run("topo");
    if (gpus > 1) checkup.run("probe healthcheck " + backend);
  });
  checkup.section("NICs", look_at_nics);
  checkup.section("Huge pages and limits", look_at_memory);
  checkup.section("Conformance", [&](Checkup&) {
    checkup.run(fmt::format("conform {} --bytes {}", job, gpus > 0 ? "16M" : "64K"));
  });
  checkup.section("Benchmark", [&](Checkup&) {
    for (const char* collective : {"allreduce", "alltoall"}) {
      checkup.run(
          fmt::format("bench {} {} -b 1K -e {} -f 8", collective, job, gpus > 0 ? "256M" : "4M"));
    }
  });

  checkup.say("\n== Verdict");
  if (gpus == 0) checkup.say("No GPU was found, so only the CPU backend was checked.");
  for (const std::string& problem : checkup.problems()) checkup.say("PROBLEM: {}", problem);
  if (checkup.problems().empty()) checkup.say("No problem was found.");
  fmt::print(stderr, "The report is in {}. It has this host's name and its NCCL_* variables.\n",
             options.report);
  return checkup.problems().empty() ? Exit::fine : Exit::finding;
}

Action declare_doctor(CLI::App& app) {
  const auto options = std::make_shared<DoctorOptions>();
  app.add_option("-o,--output", options->report, "The report's file")->capture_default_str();
  app.add_option("--timeout", options->seconds, "Seconds that each check may take")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
  return [options] { return run_doctor(*options); };
}

const Command kDoctor("doctor", "Check this host and the library on it, and write a report",
                      "lockstep doctor -o report.txt", declare_doctor);

}  // namespace
}  // namespace lockstep::cli
