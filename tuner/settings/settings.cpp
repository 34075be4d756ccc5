#include "tuner/settings/settings.hpp"

#include <unistd.h>

#include <algorithm>
#include <climits>
#include <functional>

#include "base/hash.hpp"
#include "base/tokens.hpp"
#include "model/fifo.hpp"
#include "model/plan/program.hpp"
#include "tuner/settings/values.hpp"

namespace lockstep::tuner {
namespace {

/// Whether all ranks must agree on a variable.
enum class Scope : std::uint8_t { job, rank };

/// A variable that is set, on its way into the settings.
struct Assignment {
  std::string_view name;
  std::string_view text;
  Remarks remarks;
};

/// How a variable's text gets into the settings, and how it is shown in one spelling. `read` throws
/// BadInput if it can make nothing of the text.
struct VariableCodec {
  std::function<void(Settings&, Assignment&)> read;
  std::function<std::string(const Settings&, std::string_view name)> show;
};

struct Variable {
  std::string_view name;
  Scope scope;
  VariableCodec codec;
};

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
  if (value) field = *value;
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

/// Variables are read in this order, so one that NCCL has renamed comes before its successor.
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
    {"RCCL_NET_SHARED_HOST_HUGEPAGES", rank, field(&S::net_shared_host_hugepages, is_nonzero)},
    {"LOCKSTEP_NIC_PAGE_ENTRIES", rank, field(&S::nic_page_entries, Clamped{0, INT_MAX})},
    {"LOCKSTEP_NET_OFFLOAD", job, field(&S::net_offload, is_one)},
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

/// No script can rely on a mistake in one of Lockstep's own variables, so that is an error.
void read_variable(const Variable& variable, std::string_view text, Settings& settings) {
  Assignment given{variable.name, text};
  try {
    variable.codec.read(settings, given);
  } catch (const BadInput& error) {
    given.remarks = {{error.what(), "it is ignored"}};
  }
  for (const auto& [problem, remedy] : given.remarks) {
    if (variable.name.starts_with("LOCKSTEP_")) {
      throw BadInput("{}={}: {}", variable.name, text, problem);
    }
    settings.corrections.push_back(
        fmt::format("{}={}: {}; {}", variable.name, text, problem, remedy));
  }
}

/// As in NCCL, MAX_CTAS lowers MIN_CTAS. Any other minimum wins over any maximum.
void reconcile_channel_bounds(Settings& s) {
  if (s.max_ctas && s.min_ctas > s.max_ctas) {
    s.corrections.push_back(
        fmt::format("NCCL_MIN_CTAS={} is above NCCL_MAX_CTAS={}; the maximum is used", *s.min_ctas,
                    *s.max_ctas));
    s.min_ctas = s.max_ctas;
  }
  const std::optional<int> fewest = s.min_channels();
  const auto raise = [&](std::string_view name, std::optional<int>& most) {
    if (!most || fewest <= most) return;
    s.corrections.push_back(fmt::format(
        "{}={} is above {}={}; the minimum is used",
        fewest == s.min_nchannels ? "NCCL_MIN_NCHANNELS" : "NCCL_MIN_CTAS", *fewest, name, *most));
    most = fewest;
  };
  raise("NCCL_MAX_NCHANNELS", s.max_nchannels);
  raise("NCCL_MAX_CTAS", s.max_ctas);
}

}  // namespace

Forced Forced::by_flag(std::string_view flag, std::string_view list,
                       Members (*parse_names)(std::string_view)) {
  Forced forced{
      .origin = fmt::format("{} {}", flag, list), .usual = parse_names(list), .strict = true};
  for (const Collective collective : every<Collective>()) forced.named[collective] = forced.usual;
  return forced;
}

Settings Settings::from(const Variables& variables, std::vector<std::string> corrections) {
  Settings settings;
  settings.corrections = std::move(corrections);
  Variables unread = variables;
  for (const Variable& variable : known_variables()) {
    const auto given = unread.extract(std::string(variable.name));
    const std::string_view text = given ? without_blanks(given.mapped()) : "";
    if (!text.empty()) read_variable(variable, text, settings);
  }
  reconcile_channel_bounds(settings);
  // As in NCCL, the file is made only if a log is asked for.
  if (const auto level = variables.find("NCCL_DEBUG");
      level == variables.end() || level->second.empty()) {
    settings.log.file.clear();
  }
  for (const auto& [name, text] : unread) {
    if (text.empty()) continue;
    settings.warnings.push_back(fmt::format("{} is set, but has no effect in Lockstep", name));
  }
  return settings;
}

Settings Settings::from_environment() {
  std::vector<std::string> skipped;
  const Variables variables = environment_variables(&skipped);
  return from(variables, std::move(skipped));
}

void Settings::use_table(const std::string& path) {
  table = std::make_shared<Table>(load_table(path));
  std::ranges::move(flaws(*table), std::back_inserter(warnings));
}

std::optional<int> Settings::max_channels() const {
  if (max_nchannels && max_ctas) return std::min(max_nchannels, max_ctas);
  return max_nchannels ? max_nchannels : max_ctas;
}

Machine Settings::applied_to(Machine machine) const {
  Capabilities& target = machine.capabilities;
  target.fifo_bytes = {ll_buffsize.value_or(target.fifo_bytes.ll),
                       ll128_buffsize.value_or(target.fifo_bytes.ll128),
                       buffsize.value_or(target.fifo_bytes.simple)};
  target.channels = std::min(target.channels, max_channels().value_or(target.channels));
  target.net_offload = net_offload.value_or(target.net_offload);
  if (cross_nic == 0) machine.fabric.kind = FabricKind::rail_only;
  if (p2p_disable) {
    machine.interconnect = Interconnect::pcie;
    machine.links.clear();
  }
  return machine;
}

Topology Settings::applied_to(const Topology& topology) const {
  std::vector<Place> places(topology.ranks());
  for (int rank = 0; rank < topology.ranks(); ++rank) places[rank] = topology.place(Rank{rank});
  return {applied_to(topology.machine()), std::move(places)};
}

std::string Settings::shared() const {
  std::string lines = fmt::format("--channels={}\n", shown(channels));
  for (const auto& [name, scope, codec] : known_variables()) {
    if (scope == Scope::job) lines += fmt::format("{}={}\n", name, codec.show(*this, name));
  }
  return lines;
}

Log Settings::open_log() const {
  Log opened(log);
  opened.write(LogLevel::version, Subsystem::init, "{}", LOCKSTEP_VERSION);
  for (const std::string& correction : corrections) opened.announce(LogLevel::warn, correction);
  for (const std::string& warning : warnings) opened.warn("{}", warning);
  return opened;
}

void Settings::print_warnings() const {
  for (const auto* lines : {&corrections, &warnings}) {
    for (const std::string& line : *lines) {
      if (is_news(line)) fmt::print(stderr, "warning: {}\n", line);
    }
  }
}

std::optional<std::string> disagreement(Rank a, std::string_view shared_a, Rank b,
                                        std::string_view shared_b) {
  if (shared_a == shared_b) return std::nullopt;
  const Variables of_a = parse_configuration(shared_a, "settings");
  Variables of_b = parse_configuration(shared_b, "settings");
  const auto state = [](const std::string& text) {
    return text.empty() ? "unset" : fmt::format("'{}'", text);
  };
  for (const auto& [name, text] : of_a) {
    if (text == of_b[name]) continue;
    return fmt::format("{} is {} on rank {} but {} on rank {}", name, state(text), a,
                       state(of_b[name]), b);
  }
  return fmt::format("rank {} and rank {} run different versions of Lockstep", a, b);
}

std::vector<std::string_view> variable_names() {
  std::vector<std::string_view> names;
  for (const Variable& variable : known_variables()) names.push_back(variable.name);
  return names;
}

}  // namespace lockstep::tuner
