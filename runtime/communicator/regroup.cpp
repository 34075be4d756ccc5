#include "runtime/communicator/regroup.hpp"

namespace lockstep::runtime {

std::vector<Rank> split_members(Mesh& mesh, int colour, int key) {
  std::set<std::pair<int, Rank>> ordered;
  for (int rank = 0; const Packet& packet : mesh.all_gather("ncclCommSplit", pack(colour, key))) {
    Unpacker fields(packet);
    if (fields.take<int>() == colour && colour >= 0)
      ordered.emplace(fields.take<int>(), Rank{rank});
    ++rank;
  }
  std::vector<Rank> members;
  members.reserve(ordered.size());
  for (const auto& entry : ordered) members.push_back(entry.second);
  return members;
}

std::vector<Rank> shrink_members(const Mesh& mesh, std::span<const int> excluded) {
  std::vector<bool> stays(mesh.ranks(), true);
  for (const int rank : excluded) {
    if (rank < 0 || rank >= mesh.ranks()) {
      throw BadInput("cannot exclude rank {}: the ranks are 0 to {}", rank, mesh.ranks() - 1);
    }
    stays[rank] = false;
  }
  if (!stays[index(mesh.rank())]) {
    throw BadInput("rank {} is excluded, so it must not make the call", mesh.rank());
  }
  std::vector<Rank> members;
  for (int rank = 0; rank < mesh.ranks(); ++rank) {
    if (stays[rank]) members.push_back(Rank{rank});
  }
  return members;
}

Admission admit_to_child(Communicator& parent, const std::vector<Rank>& members,
                         const tuner::Settings& settings) {
  constexpr std::string_view kTag = "child";
  Mesh& mesh = parent.mesh();
  JobId job;
  if (mesh.rank() == members.front()) {
    job = open_rendezvous({mesh.member(mesh.rank()).address.ip});
    for (const Rank member : std::span(members).subspan(1)) mesh.send(member, kTag, pack(job));
  } else {
    job = unpack<JobId>(mesh.receive(members.front(), kTag));
  }
  return {.job = job,
          .rank = Rank{static_cast<int>(std::ranges::find(members, mesh.rank()) - members.begin())},
          .ranks = static_cast<int>(members.size()),
          .settings = settings,
          .device = open_device(settings, parent.device().info().ordinal)};
}

}  // namespace lockstep::runtime
