#include "tuner/settings/settings.hpp"

#include <algorithm>
#include <charconv>
#include <climits>
#include <functional>

#include "base/hash.hpp"
#include "base/tokens.hpp"
#include "model/fifo.hpp"
#include "model/plan/program.hpp"

namespace lockstep::tuner {
namespace {

/// Whether all ranks must agree on a variable.
enum class Scope : std::uint8_t { job, rank };

/// How a variable's text gets into the settings, and how it is shown in one spelling.
struct VariableCodec {
  std::function<void(Settings&, std::string_view name, std::string_view text)> read;
  std::function<std::string(const Settings&, std::string_view name)> show;
};

struct Variable {
  std::string_view name;
  Scope scope;
  VariableCodec binding;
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

template <typename Field, typename Parse>
VariableCodec field(Field Settings::* member, Parse parse_text) {
  return {
      [=](Settings& s, std::string_view, std::string_view text) { s.*member = parse_text(text); },
      [=](const Settings& s, std::string_view) { return shown(s.*member); }};
}

/// For a variable that ranks do not compare.
VariableCodec action(void (*read)(Settings&, std::string_view)) {
  return {[=](Settings& s, std::string_view, std::string_view text) { read(s, text); }};
}

struct Whole {
  int min;
  int max;

  int operator()(std::string_view text) const {
    const bool hex = text.starts_with("0x");
    int value = 0;
    const auto [rest, status] =
        std::from_chars(text.begin() + (hex ? 2 : 0), text.end(), value, hex ? 16 : 10);
    if (status != std::errc{} || rest != text.end() || value < min || value > max) {
      throw BadInput("expected a whole number from {} to {}", min, max);
    }
    return value;
  }
};

struct Size {
  Bytes min;
  Bytes max;

  Bytes operator()(std::string_view text) const {
    const Bytes size = parse_bytes(text);
    if (size < min || size > max) {
      throw BadInput("expected a size from {} to {}", readable(min), readable(max));
    }
    return size;
  }
};

bool zero_or_one(std::string_view text) { return Whole{0, 1}(text) == 1; }
std::string any_text(std::string_view text) { return std::string(text); }

std::string no_effect(std::string_view name) {
  return fmt::format("{} is set, but has no effect in Lockstep", name);
}

/// One of NCCL's switches for which Lockstep has no use. A malformed value is still a mistake.
VariableCodec idle_switch() {
  return {[](Settings& s, std::string_view name, std::string_view text) {
    zero_or_one(text);
    s.warnings.push_back(no_effect(name));
  }};
}

/// [^][=]name[:port],...
std::string adapter_list(std::string_view text) {
  for (const std::string_view entry : split_list(text, ',')) {
    const std::vector<std::string_view> parts = split_list(entry, ':');
    if (parts.size() > 2) throw BadInput("expected name or name:port, not '{}'", entry);
    if (parts.size() == 2) Whole{1, 255}(parts[1]);
  }
  return std::string(text);
}

/// NCCL still takes the numbers that these levels once had, where all from 4 mean SYS.
GdrLevel gdr_level(std::string_view text) {
  if (text.size() != 1) return parse<GdrLevel>(text);
  return static_cast<GdrLevel>(std::min(Whole{0, 9}(text), static_cast<int>(GdrLevel::sys)));
}

/// list;collective:list;...
VariableCodec forcing(Forced Settings::* member, Members (*parse_names)(std::string_view),
                      std::string (*list)(Members)) {
  const auto read = [=](Settings& s, std::string_view name, std::string_view text) {
    Forced& forced = s.*member;
    forced.origin = fmt::format("{}={}", name, text);
    bool first = true;
    for (const std::string_view entry : split_list(text, ';')) {
      if (entry.empty()) continue;
      const std::size_t colon = entry.find(':');
      if (colon != std::string_view::npos) {
        forced.named[parse<Collective>(entry.substr(0, colon))] =
            parse_names(entry.substr(colon + 1));
      } else if (first) {
        forced.usual = parse_names(entry);
      } else {
        throw BadInput("'{}' names no collective, which only the first list may omit", entry);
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
  return {[](Settings& s, std::string_view name, std::string_view text) {
            s.thresholds.emplace(name, parse_bytes(text));
          },
          [](const Settings& s, std::string_view name) {
            const auto found = s.thresholds.find(name);
            return found == s.thresholds.end() ? "" : shown(found->second);
          }};
}

/// The first variable to name a table wins. Ranks compare its rules, as their paths may differ.
VariableCodec table_file() {
  return {[](Settings& s, std::string_view, std::string_view path) {
            if (!s.table) s.use_table(std::string(path));
          },
          [](const Settings& s, std::string_view) {
            if (!s.table) return std::string();
            std::uint64_t digest = 0;
            for (const char c : table_toml(*s.table)) digest = hash_of(digest, c & 0xff);
            return fmt::format("a table with digest {:016x}", digest);
          }};
}

void read_timeout(Settings& s, std::string_view text) {
  s.timeout = std::chrono::milliseconds(Whole{1, INT_MAX}(text));
}

void read_subsystems(Settings& s, std::string_view text) {
  s.log.subsystems = parse_list(text, [](std::string_view name) {
    return canonical(name) == "all" ? kEverything : member(parse<Subsystem>(name));
  });
}

// A FIFO's slots start on 256-byte boundaries, and a header gives a step's size in 32 bits.
constexpr Size kFifoSize{256_B * kFifoSlots, 1_GiB};
constexpr Size kChunkSize{1_KiB, 1_GiB};

Bytes wave_chunk(std::string_view text) {
  return parse_bytes(text) == 0_B ? 0_B : Size{4_KiB, kMaxBytes}(text);
}

const std::vector<Variable>& known_variables() {
  using enum Scope;
  using S = Settings;
  // clang-format off
  static const std::vector<Variable> variables{
    {"NCCL_ALGO", job, forcing(&S::algorithms, parse_algorithms, algorithm_list)},
    {"NCCL_PROTO", job, forcing(&S::protocols, parse_protocols, protocol_list)},
    {"NCCL_MIN_NCHANNELS", job, field(&S::min_nchannels, Whole{0, kMaxChannels})},
    {"NCCL_MAX_NCHANNELS", job, field(&S::max_nchannels, Whole{1, INT_MAX})},
    {"NCCL_MIN_CTAS", job, field(&S::min_ctas, Whole{0, kMaxChannels})},
    {"NCCL_MAX_CTAS", job, field(&S::max_ctas, Whole{1, INT_MAX})},
    {"LOCKSTEP_REPRODUCIBLE", job, field(&S::reproducible, zero_or_one)},
    {"LOCKSTEP_TABLE", job, table_file()},
    {"NCCL_TUNER_CONFIG_FILE", rank, table_file()},
    {"RCCL_DDA_ENABLE", job, field(&S::dda_enable, zero_or_one)},
    {"RCCL_DDA_THRESHOLD", job, threshold()},
    {"RCCL_DDA_LL_THRESHOLD", job, threshold()},
    {"RCCL_DDA_LL128_THRESHOLD", job, threshold()},
    {"RCCL_DIRECT_ALLGATHER_DISABLE", job, field(&S::direct_allgather_disable, zero_or_one)},
    {"RCCL_DIRECT_ALLGATHER_THRESHOLD", job, threshold()},
    {"NCCL_P2P_LL_THRESHOLD", job, threshold()},
    {"NCCL_P2P_LL128_THRESHOLD", job, threshold()},
    {"NCCL_ALLOC_P2P_NET_LL_BUFFERS", job, field(&S::alloc_p2p_net_ll_buffers, zero_or_one)},
    {"NCCL_P2P_NET_CHUNKSIZE", job, field(&S::p2p_net_chunk, kChunkSize)},
    {"NCCL_P2P_NVL_CHUNKSIZE", job, field(&S::p2p_nvl_chunk, kChunkSize)},
    {"NCCL_P2P_PCI_CHUNKSIZE", job, field(&S::p2p_pci_chunk, kChunkSize)},
    {"NCCL_BUFFSIZE", job, field(&S::buffsize, kFifoSize)},
    {"NCCL_LL_BUFFSIZE", job, field(&S::ll_buffsize, kFifoSize)},
    {"NCCL_LL128_BUFFSIZE", job, field(&S::ll128_buffsize, kFifoSize)},

    {"NCCL_CE_CHUNK_SIZE", rank, field(&S::ce_chunk, wave_chunk)},
    {"RCCL_CE_BATCH_ASYNC_ENABLE", rank, field(&S::ce_batch, zero_or_one)},

    {"NCCL_P2P_DISABLE", job, field(&S::p2p_disable, zero_or_one)},
    {"NCCL_SHM_DISABLE", job, field(&S::shm_disable, zero_or_one)},
    {"NCCL_IB_DISABLE", job, field(&S::ib_disable, zero_or_one)},
    {"NCCL_CROSS_NIC", job, field(&S::cross_nic, Whole{0, 2})},
    {"NCCL_PXN_DISABLE", job, field(&S::pxn_disable, zero_or_one)},
    {"NCCL_IB_HCA", rank, field(&S::ib_hca, adapter_list)},
    {"NCCL_IB_GID_INDEX", rank, field(&S::ib_gid_index, Whole{-1, 255})},
    {"NCCL_IB_TIMEOUT", rank, field(&S::ib_timeout, Whole{0, 31})},
    {"NCCL_IB_RETRY_CNT", rank, field(&S::ib_retry_count, Whole{0, 255})},
    {"NCCL_IB_TC", rank, field(&S::ib_traffic_class, Whole{0, 255})},
    {"NCCL_IB_SL", rank, field(&S::ib_service_level, Whole{0, 15})},
    {"NCCL_IB_QPS_PER_CONNECTION", job, field(&S::ib_qps_per_connection, Whole{1, 128})},
    {"NCCL_SOCKET_IFNAME", rank, field(&S::socket_ifname, any_text)},
    {"NCCL_NET_GDR_LEVEL", rank, field(&S::net_gdr_level, gdr_level)},
    {"RCCL_NET_SHARED_HOST_HUGEPAGES", rank, field(&S::net_shared_host_hugepages, zero_or_one)},
    {"LOCKSTEP_NIC_PAGE_ENTRIES", rank, field(&S::nic_page_entries, Whole{0, INT_MAX})},
    {"LOCKSTEP_NET_OFFLOAD", job, field(&S::net_offload, zero_or_one)},
    {"NCCL_LOCAL_REGISTER", rank, idle_switch()},
    {"NCCL_GRAPH_REGISTER", rank, idle_switch()},

    {"LOCKSTEP_BACKEND", job, field(&S::backend, parse<BackendKind>)},
    {"LOCKSTEP_TIMEOUT_MS", rank, action(read_timeout)},
    {"LOCKSTEP_DUMP_FILE", rank, field(&S::dump_file, any_text)},
    {"NCCL_MULTI_RANK_GPU_ENABLE", rank, idle_switch()},
    {"NCCL_HOSTID", rank, field(&S::host_id, any_text)},
    {"NCCL_TOPO_FILE", rank, field(&S::topo_file, any_text)},
    {"NCCL_TOPO_DUMP_FILE", rank, field(&S::topo_dump_file, any_text)},
    {"NCCL_DEBUG", rank, action([](S& s, std::string_view text) { s.log.level = parse<LogLevel>(text); })},
    {"NCCL_DEBUG_SUBSYS", rank, action(read_subsystems)},
    {"NCCL_DEBUG_FILE", rank, action([](S& s, std::string_view text) { s.log.file = text; })},
    {"LOCKSTEP_KERNEL_FILE", rank, action([](S&, std::string_view) { /* the GPU backend reads it */ })},
    {"NCCL_CONF_FILE", rank, action([](S&, std::string_view) { /* environment_variables() read it */ })},
  };
  // clang-format on
  return variables;
}

void check_channel_bounds(const Settings& s) {
  if (!s.max_channels() || s.min_channels() <= s.max_channels()) return;
  throw BadInput("{}={} is greater than {}={}",
                 s.min_channels() == s.min_nchannels ? "NCCL_MIN_NCHANNELS" : "NCCL_MIN_CTAS",
                 *s.min_channels(),
                 s.max_channels() == s.max_nchannels ? "NCCL_MAX_NCHANNELS" : "NCCL_MAX_CTAS",
                 *s.max_channels());
}

}  // namespace

Settings Settings::from(const Variables& variables) {
  Settings settings;
  Variables unread = variables;
  for (const Variable& variable : known_variables()) {
    const auto given = unread.extract(std::string(variable.name));
    const std::string_view text = given ? without_blanks(given.mapped()) : "";
    try {
      if (!text.empty()) variable.binding.read(settings, variable.name, text);
    } catch (const BadInput& error) {
      throw BadInput("{}={}: {}", variable.name, text, error.what());
    }
  }
  check_channel_bounds(settings);
  for (const auto& [name, text] : unread) {
    if (!text.empty()) settings.warnings.push_back(no_effect(name));
  }
  return settings;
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
  for (const auto& [name, scope, binding] : known_variables()) {
    if (scope == Scope::job) lines += fmt::format("{}={}\n", name, binding.show(*this, name));
  }
  return lines;
}

Log Settings::open_log() const {
  Log opened(log);
  opened.write(LogLevel::version, Subsystem::init, "{}", LOCKSTEP_VERSION);
  for (const std::string& warning : warnings) opened.warn("{}", warning);
  return opened;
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
