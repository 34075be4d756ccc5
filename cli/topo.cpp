// lockstep topo: shows a machine, this one by default, and saves it for the simulator.
#include <map>

#include "backend/hip/gpu_device.hpp"
#include "base/files.hpp"
#include "cli/command.hpp"
#include "cli/output.hpp"
#include "model/machine/cluster.hpp"
#include "model/machine/machine_file.hpp"
#include "runtime/discovery/discovery.hpp"
#include "tasks/data_options.hpp"
#include "tasks/shape_options.hpp"

namespace lockstep::cli {
namespace {

struct TopoOptions {
  std::string machine;
  std::string sysfs;
  std::string output;
  Format format = Format::table;
};

struct ListedDevice {
  std::string kind;
  int number;
  std::string name;
  Attachment place;
  Rate rate;
  std::string nearest_nic;
};

Machine machine_to_show(const TopoOptions& options) {
  if (!options.machine.empty()) return load_machine(options.machine);
  const tuner::Settings settings = tuner::Settings::from_environment();
  settings.print_warnings();
  if (!options.sysfs.empty()) return runtime::discover_machine(settings, "", options.sysfs);
  return runtime::discover_machine(
      settings, backend::gpu_count() > 0 ? backend::open_gpu(0)->info().arch : "");
}

std::vector<ListedDevice> devices_of(const Machine& machine) {
  const Cluster cluster(machine, 1);
  const std::string& arch = machine.capabilities.arch;
  std::vector<ListedDevice> devices;
  devices.reserve(machine.gpus.size() + machine.nics.size());
  for (int gpu = 0; gpu < std::ssize(machine.gpus); ++gpu) {
    devices.push_back({arch == "cpu" ? "CPU" : "GPU", gpu, arch, machine.gpus[gpu],
                       machine.performance.pcie_rate,
                       machine.nics.empty() ? "" : machine.nics[cluster.nearest_nic(gpu)].name});
  }
  for (int number = 0; const Nic& nic : machine.nics) {
    devices.push_back({"NIC", number++, nic.name, nic.attachment, nic.rate});
  }
  return devices;
}

void list_devices(const Machine& machine, Format format) {
  RowPrinter printer(format, {{"kind"},
                              {"index"},
                              {"name"},
                              {"bus_id"},
                              {"numa"},
                              {"pcie_switch"},
                              {"gb_per_s"},
                              {"nearest_nic"}});
  for (const auto& [kind, number, name, place, rate, nearest_nic] : devices_of(machine)) {
    printer.print({kind, number, name, place.bus_id, place.numa,
                   place.pcie_switch < 0 ? Cell() : Cell(place.pcie_switch), rate.gb_per_s(),
                   nearest_nic});
  }
}

void draw_pci_tree(const Machine& machine) {
  std::map<int, std::map<int, std::vector<std::string>>> tree;
  for (const auto& [kind, number, name, place, rate, nearest_nic] : devices_of(machine)) {
    tree[place.numa][place.pcie_switch].push_back(
        fmt::format("{} {:<2} {:<10} {:<12} {:5.1f} GB/s{}", kind, number, name, place.bus_id,
                    rate.gb_per_s(), nearest_nic.empty() ? "" : "  sends by " + nearest_nic));
  }
  for (const auto& [numa, switches] : tree) {
    fmt::print("NUMA {}\n", numa);
    for (const auto& [number, lines] : switches) {
      const bool last = number == switches.rbegin()->first;
      if (number >= 0) fmt::print("{} PCIe switch {}\n", last ? "`--" : "|--", number);
      for (const std::string& line : lines) {
        const char* indent = number < 0 ? "" : last ? "    " : "|   ";
        const bool ends_branch = &line == &lines.back() && (number >= 0 || last);
        fmt::print("{}{} {}\n", indent, ends_branch ? "`--" : "|--", line);
      }
    }
  }
}

void draw_gpu_links(const Machine& machine) {
  const int gpus = static_cast<int>(machine.gpus.size());
  const double rate = machine.performance.gpu_link_rate.gb_per_s();
  if (gpus < 2) return;
  if (machine.interconnect == Interconnect::nvswitch) {
    return fmt::print("\nA switch joins all GPUs, at {:.1f} GB/s each way for each.\n", rate);
  }
  if (machine.links.empty()) return fmt::print("\nOnly PCIe joins the GPUs.\n");
  std::vector widths(gpus, std::vector<std::string>(gpus, "."));
  for (const auto& [from, to, width] : machine.links) widths[from][to] = std::to_string(width);
  fmt::print("\n{} links from row to column, each of {:.1f} GB/s\nGPU", machine.interconnect, rate);
  for (int gpu = 0; gpu < gpus; ++gpu) fmt::print("{:>4}", gpu);
  for (int gpu = 0; gpu < gpus; ++gpu) fmt::print("\n{:>3}{:>4}", gpu, fmt::join(widths[gpu], ""));
  fmt::print("\n");
}

Exit run_topo(const TopoOptions& options) {
  tasks::check_outputs({options.output});
  const Machine machine = machine_to_show(options);
  warn(machine.notes);
  if (!options.output.empty()) {
    const bool xml = canonical(options.output).ends_with(".xml");
    write_file(options.output, xml ? topology_xml(machine) : machine_toml(machine));
  }
  if (options.format == Format::table) {
    fmt::print("# {}: {}\n", machine.name, machine.source);
    draw_pci_tree(machine);
    draw_gpu_links(machine);
  } else {
    list_devices(machine, options.format);
  }
  return Exit::fine;
}

Action declare_topo(CLI::App& app) {
  const auto options = std::make_shared<TopoOptions>();
  tasks::add_machine_option(app, options->machine);
  app.add_option("--sysfs", options->sysfs, "Discover from this copy of /sys")
      ->excludes("--machine");
  app.add_option("-o,--output", options->output,
                 "Save as a machine file, or as an RCCL/NCCL topology if the name ends in .xml");
  add_format_option(app, options->format);
  return [options] { return run_topo(*options); };
}

const Command kTopo("topo", "Discover and draw a machine, and save it for the simulator",
                    "lockstep topo -o node.toml", declare_topo);

}  // namespace
}  // namespace lockstep::cli
