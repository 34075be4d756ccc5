// Makes a plan ready to launch: connects its FIFOs, and lowers it or copies it to the device.
#pragma once

#include "kernels/device_plan.hpp"
#include "runtime/common/remote_fifos.hpp"
#include "runtime/launch/local_fifos.hpp"

namespace lockstep::runtime {

struct LoadedPlan : PostedPlan {
  kernels::DevicePlan on_device;
  Allocation storage;  ///< empty for a plan that has been lowered
};

class PlanLoader {
 public:
  /// `remote` is null for a job on one host.
  PlanLoader(Mesh& mesh, backend::Device& device, const JobInfo& job, RemoteFifos* remote);

  /// `group` is what Plan::calls counts in.
  std::shared_ptr<const LoadedPlan> load(Plan plan, std::span<const Call> group);
  /// The plan's last launch must have finished.
  void unload(const LoadedPlan& plan);
  /// On the device: one for each of Plan::ports, and null for a buffer. Opens what is not yet open.
  std::vector<kernels::Endpoint*> endpoints_of(const Plan& plan);

 private:
  void keep(std::span<const FifoUse> uses, const std::vector<kernels::Endpoint>& endpoints);
  void add_proxied_endpoints(const Plan& plan, std::vector<kernels::Endpoint*>& by_port);
  void reserve_scratch(Bytes size);

  const Topology& topology_;
  RemoteFifos* remote_;
  LocalFifos local_;
  backend::Device& device_;
  Arena arena_;
  kernels::PlanSetting setting_;
  Bytes scratch_bytes_;                                              ///< at `setting_.scratch`
  std::map<std::pair<FifoId, bool>, kernels::Endpoint*> endpoints_;  ///< on the device
  std::map<const kernels::SlotHeader*, kernels::Endpoint*>
      proxied_;  ///< likewise, by their headers
  std::uint64_t loaded_ = 0;
};

}  // namespace lockstep::runtime
