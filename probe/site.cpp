#include "probe/site.hpp"

#include <algorithm>

#include "model/machine/cluster.hpp"

namespace lockstep::probe {
namespace {

std::vector<int> least_distant(const Attachment& device, std::span<const Attachment> others) {
  std::vector<int> found;
  for (int distance = 0; found.empty(); ++distance) {
    for (int other = 0; other < std::ssize(others); ++other) {
      if (pcie_distance(device, others[other]) == distance) found.push_back(other);
    }
  }
  return found;
}

int dealt_to(int device, std::span<const Attachment> fellows, std::span<const Attachment> others) {
  const std::vector<int> shared = least_distant(fellows[device], others);
  const auto shares = [&](const Attachment& one) { return least_distant(one, others) == shared; };
  const auto turn = std::ranges::count_if(fellows.first(device), shares);
  return shared[turn * std::ssize(shared) / std::ranges::count_if(fellows, shares)];
}

std::vector<Attachment> attachments_of(const std::vector<Nic>& nics) {
  std::vector<Attachment> places(nics.size());
  std::ranges::transform(nics, places.begin(), &Nic::attachment);
  return places;
}

}  // namespace

int Node::gpu_nearest(int nic) const {
  if (gpus.empty()) throw BadInput("{} has no GPU", host);
  return dealt_to(nic, attachments_of(nics), gpus);
}

int Node::nic_nearest(int gpu) const {
  if (nics.empty()) throw BadInput("{} has no NIC", host);
  return dealt_to(gpu, gpus, attachments_of(nics));
}

Site site_of(const Topology& topology) {
  Site site{topology.machine()};
  Node whole{.gpus = site.machine.gpus, .nics = site.machine.nics};
  for (const Attachment& place : whole.gpus) {
    whole.numa_nodes = std::max(whole.numa_nodes, place.numa + 1);
  }
  for (const Nic& nic : whole.nics) {
    whole.numa_nodes = std::max(whole.numa_nodes, nic.attachment.numa + 1);
  }
  for (int number = 0; number < topology.nodes(); ++number) {
    Node& node = site.nodes.emplace_back(whole);
    node.host = fmt::format("node {}", number);
    node.gpus.resize(topology.place(topology.members(number).back()).gpu + 1);
    if (node.gpus.size() == whole.gpus.size()) continue;
    while (node.nics.size() > 1 &&
           whole.gpu_nearest(static_cast<int>(node.nics.size()) - 1) >= std::ssize(node.gpus)) {
      node.nics.pop_back();
    }
  }
  return site;
}

}  // namespace lockstep::probe
