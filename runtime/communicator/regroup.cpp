#include "runtime/communicator/regroup.hpp"

namespace lockstep::runtime {
namespace {

/// What each rank of the parent tells the others.
struct Candidacy {
  int colour = 0;
  int key = 0;
  Member member;  ///< its rank in the parent, and where it listens for the child
};

/// One gather in the parent gives every rank of the child all addresses. `child` is left with its
/// mesh, which must answer peers until the caller has told them of any failure.
std::shared_ptr<Communicator> found_child(Communicator& parent, std::string_view what, Team team,
                                          int colour, int key, Admission& child) {
  Mesh& mesh = parent.mesh();
  Candidacy mine{colour, key, mesh.member(mesh.rank())};
  MeshOptions options = child.mesh_options();
  if (colour >= 0) {
    options.local = {mine.member.address.ip};
    child.mesh = std::make_shared<Mesh>(mesh.secret_for_child(team, colour), options);
    mine.member.address = child.mesh->listener();
    mine.member.spares = child.mesh->spare_listeners();
  }
  std::map<std::pair<int, Rank>, Member> ordered;
  for (const Packet& packet : mesh.all_gather(what, pack(mine), team, options.wait_limit)) {
    const auto theirs = unpack<Candidacy>(packet);
    if (theirs.colour == colour) ordered[{theirs.key, theirs.member.rank}] = theirs.member;
  }
  if (colour < 0) return nullptr;

  std::vector<Member> members;
  members.reserve(ordered.size());
  for (const auto& [place, member] : ordered) {
    if (member.rank == mesh.rank()) child.rank = Rank{static_cast<int>(members.size())};
    members.push_back(member);
  }
  child.ranks = static_cast<int>(members.size());
  child.mesh->seat(child.rank, std::move(members));
  child.device = open_device(child.settings, parent.device().info().ordinal);
  return std::make_shared<Communicator>(child);
}

}  // namespace

std::vector<Rank> survivors_of(const Mesh& mesh, std::span<const int> excluded) {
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

std::shared_ptr<Communicator> split(Communicator& parent, int colour, int key, Admission child) {
  std::shared_ptr<Communicator> made;
  parent.set_up([&] { made = found_child(parent, "ncclCommSplit", {}, colour, key, child); });
  return made;
}

std::shared_ptr<Communicator> shrink(Communicator& parent, Team survivors, Admission child) {
  parent.settle();
  return found_child(parent, "ncclCommShrink", survivors, 0, 0, child);
}

}  // namespace lockstep::runtime
