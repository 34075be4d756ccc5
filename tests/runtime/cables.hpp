// Hosts with several NICs, whose cables a test can pull. Over TCP each rank has a network
// namespace, and the test's own is the switch. Over verbs they are the Soft-RoCE guest's.
#pragma once

#include "tests/runtime/processes.hpp"

namespace lockstep::test {

/// True if this process is in namespaces that the test has made. If not, it runs the current test
/// again in new ones, or skips it where they cannot be made.
bool enter_own_network();

class Cables {
 public:
  /// Collective, and before the process has any thread. `job` tells apart those that run at once.
  Cables(Process& self, std::size_t job, int nics);

  void cut(int nic) const;
  void mend(int nic) const;
  /// Returns whether this host sent a few hundred kilobytes more by that NIC, and soon.
  bool carries_data(int nic) const;

 private:
  std::string interface(int nic) const;
  std::string port(int nic) const;
  void on_switch(const std::string& commands) const;
  std::uint64_t bytes_sent(int nic) const;

  int rank_;
  std::size_t job_;
};

}  // namespace lockstep::test
