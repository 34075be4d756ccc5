// How the proxy opens links and FIFOs. The sender asks the receiver's control thread, which answers
// with its end of the link and the places of its slots. The sender then greets it over the link.
#include "runtime/proxy/proxy.hpp"

namespace lockstep::runtime {

std::string Proxy::describe(const LinkId& link) const {
  return fmt::format("{} of {} {} {}", around_.network.name(link.own_nic()),
                     around_.mesh.describe(around_.mesh.rank()), link.sends ? "to" : "from",
                     around_.mesh.describe(link.peer));
}

void Proxy::try_first_link() {
  Mesh& mesh = around_.mesh;
  const Topology& topology = around_.topology;
  const std::span<const Rank> next =
      topology.members((topology.place(mesh.rank()).node + 1) % topology.nodes());
  const Rank peer = next[topology.local_index(mesh.rank()) % next.size()];
  mesh.barrier("starting the proxies");
  std::string problem;
  try {
    open({{links_.link_of({mesh.rank(), peer}), {}}});
  } catch (const BadInput&) {  // NOLINT(bugprone-empty-catch): plans may never need this link
  } catch (const Failure& failure) {
    problem = failure.what();
  }
  for (const Packet& theirs : mesh.all_gather("opening the first links", problem)) {
    if (theirs.empty()) continue;
    mesh.barrier("opening the first links");  // if the cause is that a rank has died, this names it
    throw Failure("{}", problem.empty() ? theirs : problem);
  }
}

std::vector<kernels::Endpoint> Proxy::connect(std::span<const FifoUse> uses) {
  std::vector<kernels::Endpoint> endpoints;
  Wanted wanted;
  for (const auto lock = visit(); const FifoUse& use : uses) {
    if (use.sends) wanted[links_.link_of(use.fifo)].push_back(use.fifo);
    endpoints.push_back(use.sends ? links_.outflow(use.fifo).memory().for_kernel
                                  : links_.inflow(use.fifo).memory().for_kernel);
  }
  open(wanted);
  return endpoints;
}

void Proxy::open(const Wanted& wanted) {
  Mesh& mesh = around_.mesh;
  const int queue_pairs = around_.settings.ib_qps_per_connection;
  const auto in_phase = [&](const LinkId& id, std::string_view phase, const auto& action) {
    try {
      return action();
    } catch (const Failure& failure) {
      throw Failure("cannot connect {}, while {}: {}", describe(id), phase, failure.what());
    }
  };

  std::vector<Mesh::Question> questions;
  for (const auto lock = visit(); const auto& [id, fifos] : wanted) {
    net::Address address;
    if (Link& link = links_[id]; !link.connection) {
      link.connection = in_phase(id, "making this end", [&, &id = id] {
        return around_.network.nic(id.exit_nic).open(mesh.describe(id.peer), queue_pairs);
      });
      address = link.connection->address();
    }
    questions.push_back({id.peer, pack(id, queue_pairs, address, fifos)});
  }

  const std::vector<Answer> answers = mesh.ask_all(Service::proxy, questions, mesh.wait_limit());
  for (auto answer = answers.begin(); const auto& entry : wanted) {
    const LinkId& id = entry.first;
    const Packet body =
        in_phase(id, "the peer made its end", [&] { return mesh.body_of(*answer++, id.peer); });
    Unpacker fields(body);
    const auto address = fields.take<net::Address>();
    const auto lock = visit();
    for (const FifoId& fifo : entry.second) links_.outflow(fifo).aim_at(fields.take<net::Remote>());
    if (address.empty()) continue;
    links_[id].connection->connect(address);
    links_[id].greet();
  }

  for (const auto& entry : wanted) {
    in_phase(entry.first, "sending the first message", [&] {
      const auto settled = [&] { return links_[entry.first].settled(); };
      if (!await(settled, mesh.wait_limit().limit)) throw Failure("no answer came");
    });
  }
}

Packet Proxy::answer(Rank from, std::string_view question) {
  Unpacker fields(question);
  const auto theirs = fields.take<LinkId>();
  const auto queue_pairs = fields.take<int>();
  const auto address = fields.take<net::Address>();
  const LinkId id{from, false, theirs.exit_nic, theirs.entry_nic};

  const auto lock = visit();
  Link& link = links_[id];
  if (!address.empty()) {
    link.connection =
        around_.network.nic(id.entry_nic).open(around_.mesh.describe(from), queue_pairs);
    link.connection->connect(address);
    link.connection->receive();  // throws if that failed
  }
  Packet reply = pack(address.empty() ? net::Address() : link.connection->address());
  for (const FifoId& fifo : fields.take<std::vector<FifoId>>()) {
    Inflow& inflow = links_.inflow(fifo);
    inflow.meet_sender();
    const net::Local& slots = inflow.memory().slots.for_nic;
    append(reply, slots.region->remote() + slots.offset);
  }
  return reply;
}

}  // namespace lockstep::runtime
