// Makes a plan ready to launch: connects its FIFOs, and copies its records to the device.
#pragma once

#include "runtime/common/remote_fifos.hpp"
#include "runtime/launch/local_fifos.hpp"

namespace lockstep::runtime {

struct LoadedPlan : PostedPlan {
  Program program{};
  kernels::Endpoint* const* endpoints = nullptr;
  std::uint32_t packs = 0;  ///< Launch::plan_packs
  Allocation storage;
};

class PlanLoader {
 public:
  /// `remote` is null for a job on one host.
  PlanLoader(Mesh& mesh, backend::Device& device, const JobInfo& job, RemoteFifos* remote);

  /// `group` is what Plan::calls counts in.
  std::shared_ptr<const LoadedPlan> load(Plan plan, std::span<const Call> group);
  /// The plan's last launch must have finished.
  void unload(const LoadedPlan& plan);

 private:
  std::vector<kernels::Endpoint*> endpoints_of(const Plan& plan);
  void keep(std::span<const FifoUse> uses, const std::vector<kernels::Endpoint>& endpoints);
  void add_proxied_endpoints(const Plan& plan, std::vector<kernels::Endpoint*>& by_port);

  const Topology& topology_;
  RemoteFifos* remote_;
  LocalFifos local_;
  Arena arena_;
  const Rank* order_table_;
  std::map<std::pair<FifoId, bool>, kernels::Endpoint*> endpoints_;  ///< on the device
  std::map<const kernels::SlotHeader*, kernels::Endpoint*>
      proxied_;  ///< likewise, by their headers
  std::uint64_t loaded_ = 0;
};

}  // namespace lockstep::runtime
