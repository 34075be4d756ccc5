#include "backend/sim/circuit.hpp"

#include <algorithm>
#include <tuple>
#include <unordered_map>

#include "base/hash.hpp"

namespace lockstep::sim {
namespace {

/// Channels' windows differ a little, which would keep their thread blocks from being folded. So a
/// window counts as equal to the one before if it is shorter by at most one part in this many.
constexpr std::uint64_t kWindowTolerance = 400;

/// A job of fewer steps is quick to play without that rounding, and short enough for it to show.
constexpr double kLeastRoundedSteps = 5000;

/// One end of a wire, as its thread block sees it.
struct WireSocket {
  Rank peer;
  std::uint16_t channel;
  Protocol protocol;
  bool is_fifo;
  bool is_source;

  friend bool operator==(const WireSocket&, const WireSocket&) = default;
};

/// Names a FIFO among those of one sender.
std::uint64_t fifo_key(Rank receiver, const WireSocket& socket) {
  return static_cast<std::uint64_t>(receiver) << 24U | std::uint64_t{socket.channel} << 8U |
         static_cast<std::uint64_t>(socket.protocol);
}

bool nearly_equal(const Loop& loop, const Loop& earlier, std::uint64_t tolerance) {
  const Bytes window = loop.end - loop.begin;
  const Bytes longer = earlier.end - earlier.begin;
  return window <= longer && longer - window <= longer / tolerance &&
         loop.protocol == earlier.protocol && loop.slices == earlier.slices &&
         pieces_in(window, loop.slice) == pieces_in(longer, earlier.slice);
}

/// Whether an all-reduce is so small that cutting its last blocks short matters.
bool is_ragged(const Loop& loop, int ranks, std::uint64_t tolerance) {
  if (loop.extent == kNoExtent || ranks > kMaxRaggedRanks) return false;
  return loop.output.stride * ranks > loop.extent + loop.extent / tolerance;
}

class CircuitBuilder {
 public:
  CircuitBuilder(const CallOnCluster& job, const RunOptions& options, Effort effort)
      : job_(job),
        exact_(options.method == Method::exact),
        tolerance_(effort.steps < kLeastRoundedSteps ? kNoExtent.count : kWindowTolerance),
        latest_socket_(job.topology.ranks(), kNoSocket) {
    circuit_.capacities = capacities(job.cluster, options.faults);
    for (int link = 0; link < job.cluster.resources(); ++link) {
      if (job.cluster.in_fabric(Resource{link}))
        circuit_.capacities[link].bytes_per_s *= job.cluster.paths();
    }
    if (job.circulant) circuit_.capacities.resize(job.cluster.resources_per_node());
    circuit_.starts = delays(job.topology.ranks(), options.faults);
  }

  void add_rank(Rank rank) {
    const auto plan = std::make_shared<const Plan>(job_.plan_of(rank));
    scratch_.occupancy = occupancy_of(job_.topology, *plan);
    circuit_.starts[index(rank)] +=
        launch_time(job_.topology.machine().performance, scratch_.occupancy.kernel);
    const Loop* model = nullptr;
    for (int thread_block = 0; thread_block < std::ssize(plan->thread_blocks); ++thread_block) {
      scratch_.thread_block = plan->thread_blocks[thread_block];
      const std::uint64_t fingerprint = read_thread_block(*plan, model);
      const auto [known, is_new] = shape_with_.try_emplace(fingerprint, circuit_.shapes.size());
      if (is_new) circuit_.shapes.emplace_back(scratch_).plan = plan;
      add_runner({rank, thread_block, known->second, static_cast<int>(circuit_.sockets.size())});
    }
    lay_wires(rank);
  }

  Circuit finish() && {
    first_wire_.push_back(static_cast<int>(keys_.size()));
    const Topology& topology = job_.topology;
    for (int rank = 0; job_.circulant && rank < topology.ranks(); ++rank) {
      const Rank like = topology.members(0)[topology.local_index(Rank{rank})];
      circuit_.starts[rank] = circuit_.starts[index(like)];
    }
    for (const auto& [key, sender, end] : receivers_) {
      const int added = job_.circulant ? topology.local_index(sender) : index(sender);
      const auto last = keys_.begin() + first_wire_[added + 1];
      const auto found = std::lower_bound(keys_.begin() + first_wire_[added], last, key);
      if (found == last || *found != key) {
        throw Failure("rank {} waits for rank {}, whose plan sends it nothing",
                      circuit_.runners[end.runner].rank, sender);
      }
      const auto wire = static_cast<int>(found - keys_.begin());
      circuit_.wires[wire].receiver = end;
      plug(end, wire);
    }
    return std::move(circuit_);
  }

 private:
  struct Sender {
    std::uint64_t key;  ///< see fifo_key; accesses to buffers sort after all FIFOs
    WireSocket socket;
    WireEnd end;
  };

  struct Receiver {
    std::uint64_t key;
    Rank sender;
    WireEnd end;
  };

  /// Finds the sockets of the thread block in `scratch_`, and returns what identifies its shape:
  /// everything that step_work() and the script depend on.
  std::uint64_t read_thread_block(const Plan& plan, const Loop*& model) {
    for (const WireSocket& socket : sockets_) latest_socket_[index(socket.peer)] = kNoSocket;
    sockets_.clear();
    earlier_socket_.clear();
    scratch_.socket_of.clear();
    std::uint64_t hash = hash_of(scratch_.occupancy.thread_blocks, scratch_.occupancy.messages,
                                 scratch_.occupancy.kernel);
    for (const Loop& loop : plan.loops_of(scratch_.thread_block)) {
      if (model == nullptr || !nearly_equal(loop, *model, tolerance_)) model = &loop;
      hash = hash_of(hash, loop.protocol, (model->end - model->begin).count, model->slice.count,
                     loop.slices);
      if (exact_ || is_ragged(loop, job_.topology.ranks(), tolerance_))
        hash += circuit_.runners.size();
      for (const Instruction& instruction : plan.instructions_of(loop)) {
        bool to_network = false;
        bool from_network = false;
        for (int i = 0; i < instruction.ports(); ++i) {
          const Port& port = plan.ports[instruction.first_port + i];
          const bool is_fifo = port.kind == PortKind::fifo;
          const int socket = !is_fifo && port.peer == plan.rank
                                 ? kNoSocket
                                 : socket_for({port.peer, port.channel, loop.protocol, is_fifo,
                                               instruction.is_source(i)});
          scratch_.socket_of.push_back(socket);
          hash = scramble(hash + static_cast<std::uint64_t>(2 * socket + (is_fifo ? 1 : 0)));
          (instruction.is_source(i) ? from_network : to_network) |=
              !job_.topology.same_node(plan.rank, port.peer);
        }
        hash = hash_of(hash + instruction.repeat, instruction.sources, instruction.sinks,
                       to_network, from_network);
        for (int move = 0; loop.wide && move < instruction.moves; ++move)
          hash = scramble(hash + plan.walks[instruction.first_walk + move].width);
      }
    }
    scratch_.sockets = static_cast<int>(sockets_.size());
    return hash;
  }

  int socket_for(const WireSocket& socket) {
    int& latest = latest_socket_[index(socket.peer)];
    for (int known = latest; known != kNoSocket; known = earlier_socket_[known]) {
      if (sockets_[known] == socket) return known;
    }
    earlier_socket_.push_back(latest);
    latest = static_cast<int>(sockets_.size());
    sockets_.push_back(socket);
    return latest;
  }

  /// In a circulant job the sender's like on node 0 stands for it. This is the rank to which that
  /// one sends what `sender` sends to `receiver`, a rank of node 0.
  Rank as_seen_by(Rank sender, Rank receiver) const {
    if (!job_.circulant) return receiver;
    const Topology& topology = job_.topology;
    return topology.at(topology.rail(topology.local_index(receiver)), -topology.place(sender).node);
  }

  void add_runner(const Runner& runner) {
    for (int i = 0; i < std::ssize(sockets_); ++i) {
      const WireSocket& socket = sockets_[i];
      const WireEnd end{static_cast<int>(circuit_.runners.size()), i};
      if (socket.is_fifo && socket.is_source) {
        receivers_.push_back(
            {fifo_key(as_seen_by(socket.peer, runner.rank), socket), socket.peer, end});
      } else {
        const Rank receiver = socket.is_fifo ? socket.peer : Rank{kMaxRanks};
        senders_.push_back({fifo_key(receiver, socket), socket, end});
      }
    }
    circuit_.runners.push_back(runner);
    circuit_.sockets.resize(circuit_.sockets.size() + sockets_.size());
  }

  void lay_wires(Rank rank) {
    first_wire_.push_back(static_cast<int>(keys_.size()));
    std::ranges::sort(senders_, {}, [](const Sender& s) {
      return std::tuple(s.key, s.end.runner, s.end.socket);
    });
    const Machine& machine = job_.topology.machine();
    for (const auto& [key, socket, end] : senders_) {
      Wire wire{.sender = end, .overhead = 1, .peer = socket.peer};
      if (socket.peer != rank) {
        const Rank from = socket.is_source ? socket.peer : rank;
        const Rank to = socket.is_source ? rank : socket.peer;
        const Route route = route_between(from, to, socket.channel, 0);
        wire.latency = latency(machine, socket.protocol, route);
        wire.overhead = static_cast<float>(link_bytes(machine, socket.protocol, route, 1_B));
        crossed_.assign(route.resources().begin(), route.resources().end());
        add_other_paths(from, to, socket.channel);
        if (job_.circulant) {
          for (Resource& resource : crossed_) resource = *job_.cluster.on_first_node(resource);
        }
        set_route(wire);
      }
      plug(end, static_cast<int>(circuit_.wires.size()));
      circuit_.wires.push_back(wire);
      keys_.push_back(key);
    }
    senders_.clear();
  }

  Route route_between(Rank from, Rank to, int channel, int queue_pair) const {
    const auto on_cluster = [&](Rank rank) {
      const Place place = job_.topology.place(rank);
      return Place{job_.nodes.empty() ? place.node : job_.nodes[place.node], place.gpu};
    };
    return job_.cluster.route(on_cluster(from), on_cluster(to), channel, queue_pair);
  }

  void add_other_paths(Rank from, Rank to, int channel) {
    for (int queue_pair = 1; queue_pair < job_.cluster.paths(); ++queue_pair) {
      const Route route = route_between(from, to, channel, queue_pair);
      for (const Resource resource : route.resources()) {
        if (job_.cluster.in_fabric(resource)) crossed_.push_back(resource);
      }
    }
  }

  /// The channels to one peer usually share a route, and then share its record too.
  void set_route(Wire& wire) {
    const auto same_link = [](Use use, Resource resource) { return use.link == index(resource); };
    wire.uses = static_cast<int>(crossed_.size());
    if (!circuit_.wires.empty() &&
        std::ranges::equal(circuit_.route_of(circuit_.wires.back()), crossed_, same_link)) {
      wire.first_use = circuit_.wires.back().first_use;
      return;
    }
    wire.first_use = static_cast<int>(circuit_.uses.size());
    for (const Resource resource : crossed_) circuit_.uses.push_back({index(resource)});
  }

  void plug(WireEnd end, int wire) {
    circuit_.sockets[circuit_.runners[end.runner].first_socket + end.socket] = wire;
  }

  const CallOnCluster& job_;
  bool exact_;
  std::uint64_t tolerance_;
  Circuit circuit_;
  std::unordered_map<std::uint64_t, int> shape_with_;

  // The thread block being read. Its sockets to one peer form a list, the latest first.
  Shape scratch_{};
  std::vector<WireSocket> sockets_;
  std::vector<int> latest_socket_;   ///< [peer]
  std::vector<int> earlier_socket_;  ///< [socket]

  std::vector<Sender> senders_;  ///< of the rank being read
  std::vector<Receiver> receivers_;
  std::vector<Resource> crossed_;    ///< by the wire being laid
  std::vector<std::uint64_t> keys_;  ///< [wire]
  std::vector<int> first_wire_;      ///< of each rank, in the order in which they were added
};

}  // namespace

Circuit build_circuit(const CallOnCluster& job, const RunOptions& options, Effort effort) {
  CircuitBuilder builder(job, options, effort);
  const int ranks = job.topology.ranks() / (job.circulant ? job.topology.nodes() : 1);
  for (int i = 0; i < ranks; ++i) {
    if (options.progress) options.progress("planning", static_cast<double>(i) / ranks);
    builder.add_rank(job.circulant ? job.topology.members(0)[i] : Rank{i});
  }
  return std::move(builder).finish();
}

}  // namespace lockstep::sim
