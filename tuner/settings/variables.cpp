#include "tuner/settings/variables.hpp"

#include <unistd.h>

#include <algorithm>
#include <climits>

#include "base/hash.hpp"
#include "base/tokens.hpp"
#include "model/fifo.hpp"
#include "model/plan/program.hpp"

namespace lockstep::tuner {
namespace {

template <typename T>
std::string shown(const T& value) {
  return fmt::format("{}", value);
}
std::string shown(bool value) { return value ? "1" : "0"; }
template <typename T>
std::string shown(const std::optional<T>& value) {
  return value ? shown(*value) : "";
}

template <typename Field, typename Value>
void assign(Field& field, Value value) {
  field = std::move(value);
}
/// A value that spells "not set" leaves the default.
template <typename Field, typename Value>
void assign(Field& field, std::optional<Value> value) {
  if constexpr (std::is_assignable_v<Field&, std::optional<Value>>) {
    if (value) field = value;
  } else if (value) {
    field = *value;
  }
}

template <typename Field, typename Reader>
VariableCodec field(Field Settings::* member, Reader reader) {
  return {[=](Settings& s, Assignment& a) { assign(s.*member, reader(a.text, a.remarks)); },
          [=](const Settings& s, std::string_view) { return shown(s.*member); }};
}

std::string any_text(std::string_view text, Remarks& /*remarks*/) { return std::string(text); }

template <Spelled Enum>
Enum named_value(std::string_view text, Remarks& /*remarks*/) {
  return parse<Enum>(text);
}

std::string readable_path(std::string_view text, Remarks& /*remarks*/) {
  std::string path(text);
  if (access(path.c_str(), R_OK) != 0) throw BadInput("cannot read the file");
  return path;
}

/// NCCL knows more kinds of path than lie between a GPU and a NIC. Each reaches as far as the level
/// before it in NCCL's order. The levels were once numbers, of which all from 4 mean SYS.
GdrLevel path_level(std::string_view text, Remarks& remarks) {
  if (text.front() >= '0' && text.front() <= '9') {
    constexpr auto kFurthest = static_cast<std::int64_t>(GdrLevel::sys);
    return static_cast<GdrLevel>(std::min(read_number(text, remarks), kFurthest));
  }
  const std::string name = canonical(text);
  if (name == "nvl" || name == "xgmi" || name == "nvb" || name == "c2c") return GdrLevel::loc;
  if (name == "p2c" || name == "pxn") return GdrLevel::pxb;
  return parse<GdrLevel>(text);
}

void read_p2p_level(Settings& s, Assignment& a) {
  if (a.text != "0" && canonical(a.text) != "loc") {
    s.warnings.push_back("NCCL_P2P_LEVEL has an effect in Lockstep only if it is LOC");
    return;
  }
  s.p2p_disable = true;
}

void read_network(Settings& s, Assignment& a) {
  const std::string name = canonical(a.text);
  if (name != "ib" && name != "socket") throw BadInput("Lockstep has the networks IB and Socket");
  s.ib_disable |= name == "socket";
}

/// The field of the queue pair has five bits, and NCCL gives a larger value the meaning of 0.
int ack_timeout(std::string_view text, Remarks& remarks) {
  const std::int64_t exponent = read_number(text, remarks);
  if (exponent >= 0 && exponent < 32) return static_cast<int>(exponent);
  remarks.push_back({"expected a whole number from 0 to 31", "a NIC waits for ever, as with 0"});
  return 0;
}

/// list;collective:list;...
VariableCodec forcing(Forced Settings::* member, Members (*parse_names)(std::string_view),
                      std::string (*list)(Members)) {
  const auto read = [=](Settings& s, Assignment& a) {
    Forced& forced = s.*member;
    forced.origin = fmt::format("{}={}", a.name, a.text);
    bool first = true;
    for (const std::string_view entry : split_list(a.text, ';')) {
      if (entry.empty()) continue;
      const std::size_t colon = entry.find(':');
      const auto collective = find_named<Collective>(entry.substr(0, colon));
      if (colon == std::string_view::npos && first) {
        assign(forced.usual, read_known_names(entry, parse_names, a.remarks));
      } else if (colon == std::string_view::npos || !collective) {
        a.remarks.push_back({fmt::format("'{}' names no collective", entry), "it is ignored"});
      } else if (const auto names =
                     read_known_names(entry.substr(colon + 1), parse_names, a.remarks)) {
        forced.named[*collective] = *names;
      }
      first = false;
    }
  };
  const auto show = [=](const Settings& s, std::string_view) {
    std::string text = list((s.*member).usual);
    for (const auto& [collective, members] : (s.*member).named) {
      text += fmt::format("{}{}:{}", text.empty() ? "" : ";", collective, list(members));
    }
    return text;
  };
  return {read, show};
}

VariableCodec threshold() {
  return {[](Settings& s, Assignment& a) {
            if (const auto size = ClampedSize{0_B, kMaxBytes}(a.text, a.remarks)) {
              s.thresholds.emplace(a.name, *size);
            }
          },
          [](const Settings& s, std::string_view name) {
            const auto found = s.thresholds.find(name);
            return found == s.thresholds.end() ? "" : shown(found->second);
          }};
}

/// The first variable to name a table wins. Ranks compare its rules, as their paths may differ.
VariableCodec table_file() {
  return {[](Settings& s, Assignment& a) {
            if (!s.table) s.use_table(std::string(a.text));
          },
          [](const Settings& s, std::string_view) {
            if (!s.table) return std::string();
            std::uint64_t digest = 0;
            for (const char c : table_toml(*s.table)) digest = hash_of(digest, c & 0xff);
            return fmt::format("a table with digest {:016x}", digest);
          }};
}

/// Ranks compare the files' contents, as their paths may differ.
VariableCodec schedule_folder() {
  return {[](Settings& s, Assignment& a) {
            s.loaded_schedules = std::make_shared<std::vector<Schedule>>(load_schedules(a.text));
          },
          [](const Settings& s, std::string_view) {
            if (s.schedules().empty()) return std::string();
            std::uint64_t digest = 0;
            for (const Schedule& schedule : s.schedules())
              digest = hash_of(digest, schedule.digest);
            return fmt::format("schedules with digest {:016x}", digest);
          }};
}

void read_timeout(Settings& s, Assignment& a) {
  s.timeout = std::chrono::milliseconds(Clamped{1, INT_MAX}(a.text, a.remarks));
}

/// NCCL's ABORT lies between INFO and TRACE, and has no lines of its own.
void read_log_level(Settings& s, Assignment& a) {
  s.log.level = canonical(a.text) == "abort" ? LogLevel::info : parse<LogLevel>(a.text);
}

void read_subsystems(Settings& s, Assignment& a) {
  const auto subsystem = [](std::string_view name) {
    return canonical(name) == "all" ? kEverything : member(parse<Subsystem>(name));
  };
  assign(s.log.subsystems, read_known_names(a.text, subsystem, a.remarks));
}

// A FIFO's slots start on 256-byte boundaries, and a header gives a step's size in 32 bits.
constexpr ClampedSize kFifoSize{256_B * kFifoSlots, 1_GiB};
constexpr ClampedSize kChunkSize{1_KiB, 1_GiB};

std::optional<Bytes> wave_chunk(std::string_view text, Remarks& remarks) {
  return text == "0" ? 0_B : ClampedSize{4_KiB, kMaxBytes}(text, remarks);
}

std::optional<int> fewest_channels(std::string_view text, Remarks& remarks) {
  if (text.starts_with('-')) return std::nullopt;
  return Clamped{0, kMaxChannels}(text, remarks);
}

std::optional<int> most_channels(std::string_view text, Remarks& remarks) {
  if (text == "-2") return std::nullopt;
  return Clamped{1, INT_MAX}(text, remarks);
}

}  // namespace

// NOLINTNEXTLINE(readability-function-size): a table
const std::vector<Variable>& known_variables() {
  using enum Scope;
  using S = Settings;
  const VariableCodec read_elsewhere{[](S&, Assignment&) {}};
  // clang-format off
  static const std::vector<Variable> variables{
    {"NCCL_ALGO", job, forcing(&S::algorithms, parse_algorithms, algorithm_list)},
    {"NCCL_PROTO", job, forcing(&S::protocols, parse_protocols, protocol_list)},
    {"NCCL_MIN_NRINGS", rank, field(&S::min_nchannels, fewest_channels)},
    {"NCCL_MAX_NRINGS", rank, field(&S::max_nchannels, most_channels)},
    {"NCCL_MIN_NCHANNELS", job, field(&S::min_nchannels, fewest_channels)},
    {"NCCL_MAX_NCHANNELS", job, field(&S::max_nchannels, most_channels)},
    {"NCCL_MIN_CTAS", job, field(&S::min_ctas, fewest_channels)},
    {"NCCL_MAX_CTAS", job, field(&S::max_ctas, InRange{1, INT_MAX})},
    {"LOCKSTEP_REPRODUCIBLE", job, field(&S::reproducible, is_one)},
    {"LOCKSTEP_TABLE", job, table_file()},
    {"NCCL_TUNER_CONFIG_FILE", rank, table_file()},
    {"LOCKSTEP_SCHEDULES", job, schedule_folder()},
    {"RCCL_DDA_ENABLE", job, field(&S::dda_enable, is_nonzero)},
    {"RCCL_DDA_THRESHOLD", job, threshold()},
    {"RCCL_DDA_LL_THRESHOLD", job, threshold()},
    {"RCCL_DDA_LL128_THRESHOLD", job, threshold()},
    {"RCCL_DIRECT_ALLGATHER_DISABLE", job, field(&S::direct_allgather_disable, InRange{0, 1})},
    {"RCCL_DIRECT_ALLGATHER_THRESHOLD", job, threshold()},
    {"NCCL_P2P_LL_THRESHOLD", job, threshold()},
    {"NCCL_P2P_LL128_THRESHOLD", job, threshold()},
    {"NCCL_ALLOC_P2P_NET_LL_BUFFERS", job, field(&S::alloc_p2p_net_ll_buffers, is_one)},
    {"NCCL_P2P_NET_CHUNKSIZE", job, field(&S::p2p_net_chunk, kChunkSize)},
    {"NCCL_P2P_NVL_CHUNKSIZE", job, field(&S::p2p_nvl_chunk, kChunkSize)},
    {"NCCL_P2P_PCI_CHUNKSIZE", job, field(&S::p2p_pci_chunk, kChunkSize)},
    {"NCCL_BUFFSIZE", job, field(&S::buffsize, kFifoSize)},
    {"NCCL_LL_BUFFSIZE", job, field(&S::ll_buffsize, kFifoSize)},
    {"NCCL_LL128_BUFFSIZE", job, field(&S::ll128_buffsize, kFifoSize)},

    {"NCCL_CE_CHUNK_SIZE", rank, field(&S::ce_chunk, wave_chunk)},
    {"RCCL_CE_BATCH_ASYNC_ENABLE", rank, field(&S::ce_batch, is_nonzero)},

    {"NCCL_P2P_DISABLE", job, field(&S::p2p_disable, is_one)},
    {"NCCL_P2P_LEVEL", rank, {read_p2p_level}},
    {"NCCL_SHM_DISABLE", job, field(&S::shm_disable, is_one)},
    {"NCCL_IB_DISABLE", job, field(&S::ib_disable, is_nonzero)},
    {"NCCL_NET", rank, {read_network}},
    {"NCCL_CROSS_NIC", job, field(&S::cross_nic, InRange{0, 2})},
    {"NCCL_PXN_DISABLE", job, field(&S::pxn_disable, is_one)},
    {"NCCL_IB_HCA", rank, field(&S::ib_hca, any_text)},
    {"NCCL_IB_GID_INDEX", rank, field(&S::ib_gid_index, InRange{0, 255})},
    {"NCCL_IB_TIMEOUT", rank, field(&S::ib_timeout, ack_timeout)},
    {"NCCL_IB_RETRY_CNT", rank, field(&S::ib_retry_count, Clamped{0, 7})},
    {"NCCL_IB_TC", rank, field(&S::ib_traffic_class, InRange{0, 255})},
    {"NCCL_IB_SL", rank, field(&S::ib_service_level, InRange{0, 15})},
    {"NCCL_IB_QPS_PER_CONNECTION", job, field(&S::ib_qps_per_connection, Clamped{1, 128})},
    {"NCCL_IB_PCI_RELAXED_ORDERING", rank, field(&S::ib_pci_relaxed_ordering, InRange{0, 2})},
    {"NCCL_GDR_FLUSH_DISABLE", rank, field(&S::gdr_flush_disable, is_nonzero)},
    {"NCCL_DMABUF_ENABLE", rank, field(&S::dmabuf_enable, is_nonzero)},
    {"NCCL_SOCKET_IFNAME", rank, field(&S::socket_ifname, any_text)},
    {"NCCL_SOCKET_FAMILY", rank, field(&S::socket_family, named_value<SocketFamily>)},
    {"NCCL_IB_GDR_LEVEL", rank, field(&S::net_gdr_level, path_level)},
    {"NCCL_NET_GDR_LEVEL", rank, field(&S::net_gdr_level, path_level)},
    {"NCCL_NET_SHARED_BUFFERS", rank, field(&S::net_shared_buffers, is_nonzero)},
    {"RCCL_NET_SHARED_HOST_HUGEPAGES", rank, field(&S::net_shared_host_hugepages, is_nonzero)},
    {"LOCKSTEP_NIC_PAGE_ENTRIES", rank, field(&S::nic_page_entries, Clamped{0, INT_MAX})},
    {"LOCKSTEP_NET_OFFLOAD", job, field(&S::net_offload, is_one)},
    {"LOCKSTEP_FAILOVER", job, field(&S::failover, is_nonzero)},
    {"LOCKSTEP_FAILOVER_MS", rank, field(&S::failover_ms, Clamped{50, 600'000})},
    {"NCCL_LOCAL_REGISTER", rank, field(&S::local_register, is_nonzero)},
    {"NCCL_WIN_ENABLE", rank, field(&S::win_enable, is_nonzero)},

    {"LOCKSTEP_BACKEND", job, field(&S::backend, named_value<BackendKind>)},
    {"LOCKSTEP_TIMEOUT_MS", rank, {read_timeout}},
    {"LOCKSTEP_DUMP_FILE", rank, field(&S::dump_file, any_text)},
    {"NCCL_COMM_ID", rank, field(&S::comm_id, any_text)},
    {"NCCL_COMM_BLOCKING", rank, field(&S::blocking, InRange{0, 1})},
    {"NCCL_HOSTID", rank, field(&S::host_id, any_text)},
    {"NCCL_TOPO_FILE", rank, field(&S::topo_file, readable_path)},
    {"NCCL_TOPO_DUMP_FILE", rank, field(&S::topo_dump_file, any_text)},
    {"NCCL_DEBUG", rank, {read_log_level}},
    {"NCCL_DEBUG_SUBSYS", rank, {read_subsystems}},
    {"NCCL_DEBUG_FILE", rank, {[](S& s, Assignment& a) { s.log.file = a.text; }}},
    {"LOCKSTEP_KERNEL_FILE", rank, read_elsewhere},
    {"NCCL_CONF_FILE", rank, read_elsewhere},
  };
  // clang-format on
  return variables;
}

}  // namespace lockstep::tuner
