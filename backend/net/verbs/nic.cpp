#include "backend/net/verbs/nic.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "backend/net/name_filter.hpp"
#include "backend/net/verbs/connection.hpp"
#include "model/names.hpp"

namespace lockstep::net {
namespace {

constexpr std::uint32_t kPensandoVendor = 0x1dd8;

/// A table may be longer, but a path names its entry in eight bits.
constexpr int kUsableGids = 256;

/// Asking for asynchronous events is a system call, which the data path has none of.
constexpr std::chrono::milliseconds kEventPeriod{10};

VerbsHandle<ibv_context> open_context(ibv_device* device, ibv_device_attr& limits) {
  VerbsHandle<ibv_context> context(verbs()->open_device(device));
  const int error = context ? verbs()->query_device(context.get(), &limits) : errno;
  if (error != 0 || !context) throw Failure("cannot open the device: {}", std::strerror(error));
  return context;
}

/// Higher is better. RoCE v2 crosses routers, and a link-local address does not.
int gid_merit(const ibv_gid_entry& entry) {
  in6_addr address{};
  std::memcpy(&address, entry.gid.raw, sizeof address);
  const bool ipv4 = IN6_IS_ADDR_V4MAPPED(&address);
  const bool link_local = IN6_IS_ADDR_LINKLOCAL(&address) ||
                          (ipv4 && entry.gid.raw[12] == 169 && entry.gid.raw[13] == 254);
  const int reach = link_local ? 0 : ipv4 ? 2 : 1;
  return (entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? 3 : 0) + reach;
}

void open_ports_of(ibv_device* device, const Options& options, std::vector<Port>& ports) {
  ibv_device_attr limits{.phys_port_cnt = 1};
  try {
    open_context(device, limits);
  } catch (const Failure&) {  // NOLINT(bugprone-empty-catch): its first port reports the cause
  }
  const NameFilter wanted(options.adapters);
  for (int number = 1; number <= limits.phys_port_cnt; ++number) {
    if (!wanted.accepts(device->name, number)) continue;
    Port& port = ports.emplace_back(Port{device->name, fmt::format("{}:{}", device->name, number)});
    try {
      port.nic = std::make_unique<VerbsNic>(device, number, options);
    } catch (const Failure& failure) {
      port.problem = failure.what();
    }
  }
}

}  // namespace

std::optional<std::string> locked_memory_limit(int error) {
  rlimit locked{};
  getrlimit(RLIMIT_MEMLOCK, &locked);
  if ((error != ENOMEM && error != EPERM) || locked.rlim_cur == RLIM_INFINITY) return std::nullopt;
  return fmt::format(
      "process {} may lock only {} bytes; raise that with `ulimit -l unlimited`, "
      "LimitMEMLOCK=infinity in a systemd unit or --ulimit memlock=-1 for a container",
      getpid(), locked.rlim_cur);
}

VerbsNic::VerbsNic(ibv_device* device, int port, const Options& options)
    : port_{.name = fmt::format("{}:{}", device->name, port),
            .number = static_cast<std::uint8_t>(port),
            .attributes = {.max_mtu = IBV_MTU_256, .active_mtu = IBV_MTU_256},
            .options = options},
      page_budget_(options.page_entries) {
  // iWARP connects only through the RDMA connection manager, and EFA has no such queue pairs.
  if (device->transport_type != IBV_TRANSPORT_IB) {
    throw Failure("it is neither InfiniBand nor RoCE");
  }
  context_ = open_context(device, port_.limits);
  if (const std::optional<std::string> problem = trouble()) throw Failure("{}", *problem);
  port_.gid = choose_gid();
  domain_.reset(verbs()->alloc_pd(context_.get()));
  if (!domain_) throw Failure("cannot make a protection domain: {}", std::strerror(errno));
  if (fcntl(context_->async_fd, F_SETFL, fcntl(context_->async_fd, F_GETFL) | O_NONBLOCK) != 0) {
    throw Failure("cannot watch for events without waiting: {}", std::strerror(errno));
  }
  if (page_budget_ == 0) {
    const bool ainic = port_.limits.vendor_id == kPensandoVendor;
    page_budget_ = ainic ? kAinicPageEntries : kUnlimitedPageEntries;
  }
}

std::optional<std::string> VerbsNic::trouble() {
  // The exported function fills the part of ibv_port_attr that every version has.
  auto* attributes = reinterpret_cast<_compat_ibv_port_attr*>(&port_.attributes);
  if (const int error = verbs()->query_port(context_.get(), port_.number, attributes)) {
    return fmt::format("cannot query the port: {}", std::strerror(error));
  }
  if (port_.attributes.state == IBV_PORT_ACTIVE) return std::nullopt;
  return fmt::format("the port is {}", verbs()->port_state_str(port_.attributes.state));
}

ibv_gid_entry VerbsNic::choose_gid() const {
  const int forced = port_.options.gid_index;
  std::optional<ibv_gid_entry> best;
  for (int i = 0; i < std::min(port_.attributes.gid_tbl_len, kUsableGids); ++i) {
    if (forced >= 0 && i != forced) continue;
    ibv_gid_entry entry{};
    if (verbs()->query_gid_ex(context_.get(), port_.number, i, &entry, 0, sizeof entry) != 0) {
      continue;
    }
    if (!best || gid_merit(entry) > gid_merit(*best)) best = entry;
  }
  if (best) return *best;
  if (forced >= 0) throw Failure("the port has no GID at NCCL_IB_GID_INDEX={}", forced);
  throw Failure("the port has no GID: give its network interface an address");
}

std::unique_ptr<Region> VerbsNic::register_memory(const Memory& memory) {
  if (memory.bytes.count > port_.limits.max_mr_size) {
    throw Failure("{}: cannot register {} bytes: the device's limit for one region is {}",
                  port_.name, memory.bytes, port_.limits.max_mr_size);
  }
  if (memory.access == Access::dma_buf && verbs()->reg_dmabuf_mr == nullptr) return nullptr;
  auto charge = std::make_unique<PageCharge>(context_->device->name, memory, page_budget_);
  // Nobody learns of data by looking at it, so PCIe may reorder it. A device may ignore this flag.
  const int flags =
      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
      (memory.relaxed && port_.options.relaxed_ordering ? IBV_ACCESS_RELAXED_ORDERING : 0);
  const auto address = reinterpret_cast<std::uintptr_t>(memory.address);
  VerbsHandle<ibv_mr> handle(
      memory.access == Access::dma_buf
          ? verbs()->reg_dmabuf_mr(domain_.get(), memory.dma_buf_offset.count, memory.bytes.count,
                                   address, memory.dma_buf, flags)
          : verbs()->reg_mr_iova2(domain_.get(), memory.address, memory.bytes.count, address,
                                  flags));
  if (handle) return std::make_unique<VerbsRegion>(memory, std::move(charge), std::move(handle));
  const int error = errno;
  if (memory.access != Access::host) return nullptr;
  charge.reset();
  throw Failure("{}: cannot register {} bytes: {}", port_.name, memory.bytes,
                explain_refusal(memory, error));
}

std::string VerbsNic::explain_refusal(const Memory& memory, int error) const {
  if (std::optional<std::string> limit = locked_memory_limit(error)) return *limit;
  if (error != EINVAL && error != ENOMEM) return std::strerror(error);
  return fmt::format(
      "{}. It needs {} page-table entries beside the {} that this process holds, and other "
      "processes may hold more. If the NIC has run out, {}",
      std::strerror(error), page_entries(memory), PageCharge::in_use(context_->device->name),
      kPageEntryRemedies);
}

std::unique_ptr<Connection> VerbsNic::open(std::string_view peer, int queue_pairs) {
  return std::make_unique<VerbsConnection>(*this, peer, queue_pairs);
}

bool VerbsNic::poll() {
  bool progressed = take_events();
  for (VerbsConnection* connection : connections_) progressed |= connection->poll();
  return progressed;
}

bool VerbsNic::take_events() {
  const auto now = std::chrono::steady_clock::now();
  if (now < events_due_) return false;
  events_due_ = now + kEventPeriod;
  bool any = false;
  for (ibv_async_event event{}; verbs()->get_async_event(context_.get(), &event) == 0; any = true) {
    const std::string what = verbs()->event_type_str(event.event_type);
    switch (event.event_type) {
      case IBV_EVENT_QP_FATAL:
      case IBV_EVENT_QP_REQ_ERR:
      case IBV_EVENT_QP_ACCESS_ERR:
        static_cast<VerbsConnection*>(event.element.qp->qp_context)->fail(what);
        break;
      case IBV_EVENT_CQ_ERR:
        static_cast<VerbsConnection*>(event.element.cq->cq_context)->fail(what);
        break;
      case IBV_EVENT_DEVICE_FATAL:
        for (VerbsConnection* connection : connections_) connection->fail(what);
        break;
      case IBV_EVENT_PORT_ERR:
        for (VerbsConnection* connection : connections_) connection->on_port_down();
        break;
      default: break;
    }
    verbs()->ack_async_event(&event);
  }
  return any;
}

std::vector<Port> open_rdma_ports(const Options& options) {
  std::vector<Port> ports;
  int count = 0;
  const VerbsHandle<ibv_device*> list(verbs() != nullptr ? verbs()->get_device_list(&count)
                                                         : nullptr);
  if (!list) return ports;
  for (int i = 0; i < count; ++i) open_ports_of(list.get()[i], options, ports);
  std::ranges::sort(ports, [](const Port& a, const Port& b) {
    return strverscmp(a.name.c_str(), b.name.c_str()) < 0;
  });
  return ports;
}

}  // namespace lockstep::net
