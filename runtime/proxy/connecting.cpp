// How the proxy opens links and flows. The sender asks the receiver's control thread, which answers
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
  } catch (const Failure& failure) {
    problem = failure.what();
  }
  for (const Packet& theirs : mesh.all_gather("opening the first links", problem)) {
    if (theirs.empty()) continue;
    mesh.barrier("opening the first links");  // if the cause is that a rank has died, this names it
    throw Failure("{}", problem.empty() ? theirs : problem);
  }
}

std::vector<kernels::Endpoint> Proxy::connect(const Plan& plan) {
  std::vector<kernels::Endpoint> endpoints(plan.ports.size());
  Wanted wanted;
  for (const auto lock = visit(); const StagedPort& port : links_.ports_of(plan)) {
    endpoints[port.port] = links_.staging(port.staging).memory().for_kernel;
    if (port.staging.sends && !links_.outflow(port.flow).aimed()) {
      wanted[links_.link_of(port.flow.fifo)].push_back(port.flow);
    }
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
  for (const auto lock = visit(); const auto& [id, flows] : wanted) {
    net::Address address;
    if (Link& link = links_[id]; !link.connection) {
      link.connection = in_phase(id, "making this end", [&, &id = id] {
        return bond_.nic(id.exit_nic).open(mesh.describe(id.peer), queue_pairs);
      });
      address = link.connection->address();
    }
    questions.push_back({id.peer, pack(id, queue_pairs, address, flows)});
  }

  const std::vector<Answer> answers = mesh.ask_all(Service::proxy, questions, mesh.wait_limit());
  for (auto answer = answers.begin(); const auto& entry : wanted) {
    const LinkId& id = entry.first;
    const Packet body =
        in_phase(id, "the peer made its end", [&] { return mesh.body_of(*answer++, id.peer); });
    Unpacker fields(body);
    const auto address = fields.take<net::Address>();
    const auto lock = visit();
    for (const FlowId& flow : entry.second) links_.outflow(flow).aim_at(fields.take<net::Remote>());
    if (address.empty()) continue;
    links_[id].connection->connect(address);
    links_[id].greet();
  }

  for (const auto& entry : wanted) {
    in_phase(entry.first, "sending the first message", [&] { await_greeting(entry.first); });
  }
}

/// A peer that dies before it has dialled leaves no connection to break, so it is pinged.
void Proxy::await_greeting(const LinkId& id) {
  constexpr std::chrono::milliseconds kPingEvery{250};
  Mesh& mesh = around_.mesh;
  const Clock::time_point deadline = Clock::now() + mesh.wait_limit().limit;
  while (!await([&] { return links_[id].settled(); }, kPingEvery)) {
    if (aborted() || mesh.wait_limit().stop.stop_requested() || Clock::now() > deadline) {
      throw Failure("no answer came");
    }
    const Answer ping =
        mesh.ask_all(Service::ping, {{id.peer}}, mesh.wait_limit().at_most(kPingEvery)).front();
    if (ping.kind == Answer::Kind::gone) mesh.body_of(ping, id.peer);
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
    link.connection = bond_.nic(id.entry_nic).open(around_.mesh.describe(from), queue_pairs);
    link.connection->connect(address);
    link.connection->receive();  // throws if that failed
  }
  Packet reply = pack(address.empty() ? net::Address() : link.connection->address());
  for (const FlowId& flow : fields.take<std::vector<FlowId>>()) {
    Inflow& inflow = links_.inflow(flow);
    inflow.meet_sender();
    append(reply, inflow.slots());
  }
  return reply;
}

}  // namespace lockstep::runtime
