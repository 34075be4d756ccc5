// Everything that a user sets through variables. A communicator reads them once, when it is made,
// so its ranks cannot drift apart. variables.cpp has the table of them; see docs/settings.md.
#pragma once

#include <array>
#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/log.hpp"
#include "model/machine/topology.hpp"
#include "model/schedule/schedule.hpp"
#include "tuner/tables/choice_set.hpp"
#include "tuner/tables/table.hpp"

namespace lockstep::tuner {

/// Values by name.
using Variables = std::map<std::string, std::string, std::less<>>;

/// The NCCL_, RCCL_ and LOCKSTEP_ variables of the configuration files, under the environment's.
/// `skipped` gets a message for each file or line that could not be read.
Variables environment_variables(std::vector<std::string>* skipped = nullptr);

/// Reads KEY=VALUE lines. `skipped` gets a message, which starts with `origin`, for any other line.
Variables parse_configuration(std::string_view text, std::string_view origin,
                              std::vector<std::string>* skipped = nullptr);

enum class BackendKind : std::uint8_t { gpu, cpu };

enum class SocketFamily : std::uint8_t { any, ipv4, ipv6 };

/// How far apart two devices are on the PCIe tree: the values of NCCL_NET_GDR_LEVEL.
enum class GdrLevel : std::uint8_t { loc, pix, pxb, phb, sys };

/// The algorithms or the protocols that a variable or a flag allows.
struct Forced {
  std::string origin;  ///< as the user wrote it: "NCCL_ALGO=ring"
  Members usual = kEverything;
  std::map<Collective, Members> named;  ///< lists with a collective's name before them
  /// A list that leaves a call no way to run is an error if a flag gave it. A variable's is then
  /// passed over, as in RCCL.
  bool strict = false;

  /// A flag's list, which holds for every collective. Throws BadInput for an unknown name.
  static Forced by_flag(std::string_view flag, std::string_view list,
                        Members (*parse_names)(std::string_view));
};

struct Settings {
  /// An empty value is unset. Throws BadInput, naming the variable, if a LOCKSTEP_ one is
  /// malformed. Any other is taken as RCCL or NCCL would take it, and adds to `corrections`.
  static Settings from(const Variables& variables, std::vector<std::string> corrections = {});
  static Settings from_environment();

  // Selection
  Forced algorithms;
  Forced protocols;
  std::optional<int> channels;  ///< exactly this many; only a flag sets it
  bool stock = false;           ///< predict RCCL or NCCL rather than Lockstep; only a flag sets it
  bool graph = false;           ///< predict calls that a graph replays; likewise
  std::optional<int> min_nchannels;
  std::optional<int> max_nchannels;
  std::optional<int> min_ctas;
  std::optional<int> max_ctas;
  bool reproducible = false;
  std::shared_ptr<const Table> table;                             ///< the user's, if there is one
  std::shared_ptr<const std::vector<Schedule>> loaded_schedules;  ///< likewise
  bool schedule_by_flag = false;  ///< it then outranks NCCL_ALGO and NCCL_PROTO where it fits
  Thresholds thresholds;
  bool dda_enable = true;
  std::optional<bool> direct_allgather_disable;
  std::optional<bool> alloc_p2p_net_ll_buffers;
  Bytes p2p_net_chunk = 128_KiB;
  Bytes p2p_nvl_chunk = 512_KiB;
  Bytes p2p_pci_chunk = 128_KiB;

  // FIFOs
  std::optional<Bytes> buffsize;
  std::optional<Bytes> ll_buffsize;
  std::optional<Bytes> ll128_buffsize;

  // Copy engines
  Bytes ce_chunk = 8_MiB;  ///< 0 for no waves
  bool ce_batch = true;

  // Transports
  bool p2p_disable = false;
  bool shm_disable = false;
  bool ib_disable = false;
  bool pxn_disable = false;
  int cross_nic = 2;  ///< 0 says that a NIC reaches only its own rail
  std::string ib_hca;
  int ib_gid_index = -1;
  int ib_timeout = 20;
  int ib_retry_count = 7;
  int ib_traffic_class = 0;
  int ib_service_level = 0;
  int ib_qps_per_connection = 1;
  int ib_pci_relaxed_ordering = 2;  ///< 0 never, 1 always, 2 where the NIC has it
  bool gdr_flush_disable = false;
  std::optional<bool> dmabuf_enable;  ///< RCCL's default is off, and NCCL's on
  std::string socket_ifname;
  SocketFamily socket_family = SocketFamily::any;
  std::optional<GdrLevel> net_gdr_level;
  bool net_shared_buffers = true;
  bool net_shared_host_hugepages = true;
  int nic_page_entries = 0;  ///< 0 takes the device's limit
  std::optional<bool> net_offload;
  bool failover = true;
  int failover_ms = 2000;
  bool local_register = true;
  bool win_enable = true;

  // The process
  BackendKind backend = BackendKind::gpu;
  std::chrono::milliseconds timeout = std::chrono::minutes(10);
  std::string comm_id;  ///< host:port, where ranks meet that pass no id between them
  bool blocking = true;
  std::string host_id;
  std::string topo_file;
  std::string topo_dump_file;
  std::string dump_file;
  LogSettings log{.level = LogLevel::error};

  /// Values that are not used as they were written. They are printed without NCCL_DEBUG.
  std::vector<std::string> corrections;
  /// Variables that have no effect, and flaws of the user's table.
  std::vector<std::string> warnings;

  /// Loads the table, and adds its flaws to the warnings.
  void use_table(const std::string& path);

  std::span<const Schedule> schedules() const {
    return loaded_schedules ? *loaded_schedules : std::span<const Schedule>();
  }
  /// Whether the table kRcclRules applies, as it does once one of its variables is set.
  bool asks_for_rccl_rules() const {
    return direct_allgather_disable || thresholds.contains("RCCL_DIRECT_ALLGATHER_THRESHOLD");
  }

  /// The tighter of each bound's two variables.
  std::optional<int> min_channels() const { return std::max(min_nchannels, min_ctas); }
  std::optional<int> max_channels() const;

  /// How long a path may be silent before its connections move. 0 without failover.
  std::chrono::milliseconds failover_patience() const {
    return std::chrono::milliseconds(failover ? failover_ms : 0);
  }

  /// The machine as these settings make it. Do this before building a Topology.
  Machine applied_to(Machine machine) const;
  Topology applied_to(const Topology& topology) const;

  /// The settings that shape plans, as NAME=value lines. All ranks must have the same text.
  std::string shared() const;

  /// Opens the log, and writes the version and the warnings to it.
  Log open_log() const;
  /// For the commands: the corrections and warnings, on standard error.
  void print_warnings() const;
};

/// Compares two ranks' Settings::shared(): "NCCL_ALGO is 'ring' on rank 0 but unset on rank 3".
std::optional<std::string> disagreement(Rank a, std::string_view shared_a, Rank b,
                                        std::string_view shared_b);

/// The name of every variable that is read.
std::vector<std::string_view> variable_names();

}  // namespace lockstep::tuner

template <>
struct lockstep::Spelling<lockstep::tuner::BackendKind> {
  static constexpr std::string_view what = "backend";
  static constexpr std::array names{"gpu", "cpu"};
};

template <>
struct lockstep::Spelling<lockstep::tuner::SocketFamily> {
  static constexpr std::string_view what = "address family";
  static constexpr std::array names{"AF_UNSPEC", "AF_INET", "AF_INET6"};
};

template <>
struct lockstep::Spelling<lockstep::tuner::GdrLevel> {
  static constexpr std::string_view what = "level";
  static constexpr std::array names{"LOC", "PIX", "PXB", "PHB", "SYS"};
};
