#include "backend/net/verbs/queue_pair.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/error.hpp"

namespace lockstep::net {
namespace {

constexpr int kMostReadsInFlight = 16;
constexpr std::uint8_t kWaitForReceiverForEver = 7;  // rnr_retry
constexpr std::uint8_t kReceiverNotReadyDelay = 12;  // min_rnr_timer's code for 0.64 ms

}  // namespace

PortAddress address_of(const VerbsPort& port) {
  PortAddress address{.lid = port.attributes.lid,
                      .mtu = static_cast<std::uint8_t>(port.attributes.active_mtu),
                      .ethernet = port.attributes.link_layer == IBV_LINK_LAYER_ETHERNET,
                      .reads = static_cast<std::uint32_t>(
                          std::min(kMostReadsInFlight, port.limits.max_qp_rd_atom))};
  std::ranges::copy(port.gid.gid.raw, address.gid.begin());
  return address;
}

QueuePair::QueuePair(const VerbsPort& port, ibv_pd* domain, ibv_cq* completions, int depth,
                     void* context)
    : depth_(depth) {
  // No query gives a device's limit on inline data; one that has less refuses the queue pair.
  for (const std::uint32_t inline_bytes : {std::uint32_t{sizeof(Signal)}, 0U}) {
    ibv_qp_init_attr wanted{.qp_context = context,
                            .send_cq = completions,
                            .recv_cq = completions,
                            .cap = {.max_send_wr = static_cast<std::uint32_t>(depth),
                                    .max_recv_wr = static_cast<std::uint32_t>(depth),
                                    .max_send_sge = 1,
                                    .max_recv_sge = 1,
                                    .max_inline_data = inline_bytes},
                            .qp_type = IBV_QPT_RC,
                            .sq_sig_all = 1};
    handle_.reset(verbs()->create_qp(domain, &wanted));
    inline_bytes_ = inline_bytes;
    if (handle_) break;
  }
  if (!handle_) {
    const int error = errno;
    throw Failure("cannot create a queue pair (the device has {}): {}", port.limits.max_qp,
                  locked_memory_limit(error).value_or(std::strerror(error)));
  }
  modify({.qp_state = IBV_QPS_INIT,
          .path_mtu = port.attributes.active_mtu,
          .qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
          .port_num = port.number},
         IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, "initialise a queue pair");
}

void QueuePair::connect(const VerbsPort& port, const PortAddress& peer, std::uint32_t peer_number,
                        int ack_timeout) {
  const PortAddress own = address_of(port);
  if (own.ethernet != peer.ethernet) {
    throw Failure("one port is InfiniBand and the other Ethernet; choose with NCCL_IB_HCA");
  }
  const Options& options = port.options;
  ibv_ah_attr path{.dlid = peer.lid,
                   .sl = static_cast<std::uint8_t>(options.service_level),
                   .port_num = port.number};
  const bool same_subnet = std::equal(own.gid.begin(), own.gid.begin() + 8, peer.gid.begin());
  if (own.ethernet || !same_subnet || (port.attributes.flags & IBV_QPF_GRH_REQUIRED) != 0) {
    path.is_global = 1;
    path.grh = {.sgid_index = static_cast<std::uint8_t>(port.gid.gid_index),
                .hop_limit = 255,
                .traffic_class = static_cast<std::uint8_t>(options.traffic_class)};
    std::ranges::copy(peer.gid, path.grh.dgid.raw);
  }
  const auto mtu = static_cast<ibv_mtu>(std::min(own.mtu, peer.mtu));
  modify({.qp_state = IBV_QPS_RTR,
          .path_mtu = mtu,
          .dest_qp_num = peer_number,
          .ah_attr = path,
          .max_dest_rd_atomic = static_cast<std::uint8_t>(own.reads),
          .min_rnr_timer = kReceiverNotReadyDelay},
         IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
             IBV_QP_MIN_RNR_TIMER,
         "make a queue pair ready to receive");
  const int reads = std::min(static_cast<int>(peer.reads), port.limits.max_qp_init_rd_atom);
  modify({.qp_state = IBV_QPS_RTS,
          .path_mtu = mtu,
          .max_rd_atomic = static_cast<std::uint8_t>(reads),
          .timeout = static_cast<std::uint8_t>(ack_timeout),
          .retry_cnt = static_cast<std::uint8_t>(options.retries),
          .rnr_retry = kWaitForReceiverForEver},
         IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
             IBV_QP_TIMEOUT,
         "make a queue pair ready to send");
}

void QueuePair::modify(ibv_qp_attr attributes, int mask, std::string_view phase) {
  if (const int error = verbs()->modify_qp(handle_.get(), &attributes, mask | IBV_QP_STATE)) {
    throw Failure("cannot {}: {}", phase, std::strerror(error));
  }
}

int QueuePair::post(std::uint64_t id) {
  for (; posted_ < std::min(depth_, work_.size()); ++posted_) {
    Work& work = work_[posted_];
    ibv_send_wr request{.wr_id = id, .sg_list = &work.local, .num_sge = 1, .opcode = work.opcode};
    // Only a signal is sure to be in host memory, where the processor can copy it from.
    if (work.opcode == IBV_WR_SEND && inline_bytes_ > 0) request.send_flags = IBV_SEND_INLINE;
    request.wr.rdma = {work.remote.address, static_cast<std::uint32_t>(work.remote.key)};
    ibv_send_wr* refused = nullptr;
    if (const int error = ibv_post_send(handle_.get(), &request, &refused)) return error;
  }
  return 0;
}

Work QueuePair::complete() {
  const Work work = work_.front();
  work_.pop_front();
  --posted_;
  return work;
}

int QueuePair::post_receive(std::uint64_t id, ibv_sge into) {
  ibv_recv_wr request{.wr_id = id, .sg_list = &into, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  return ibv_post_recv(handle_.get(), &request, &refused);
}

}  // namespace lockstep::net
