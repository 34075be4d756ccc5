// The emulated guest of scripts/test-verbs. It has Soft-RoCE devices rxe0 and rxe1, on interfaces
// nic0 and nic1 of one bridge. Tests use no RDMA device anywhere else.
#pragma once

#include <cstdlib>
#include <stdexcept>
#include <string>

#include "tests/support/program.hpp"

#define SKIP_OUTSIDE_GUEST() \
  if (!::lockstep::test::in_guest()) GTEST_SKIP() << "needs Soft-RoCE: run scripts/test-verbs"

namespace lockstep::test {

inline bool in_guest() { return std::getenv("LOCKSTEP_TEST_GUEST") != nullptr; }

/// Unplugs the cable of rxe<nic> for as long as it lives.
class CutLink {
 public:
  explicit CutLink(int nic) : nic_(std::to_string(nic)) {
    if (!in_guest() || !set("down", "DOWN")) throw std::runtime_error("cannot cut link " + nic_);
  }
  CutLink(const CutLink&) = delete;
  CutLink& operator=(const CutLink&) = delete;
  ~CutLink() { set("up", "ACTIVE"); }

 private:
  bool set(const std::string& link, const std::string& state) const {
    return run_shell("ip link set port" + nic_ + " " + link + " && until grep -q " + state +
                     " /sys/class/infiniband/rxe" + nic_ + "/ports/1/state; do sleep 0.1; done")
               .status == 0;
  }

  std::string nic_;
};

/// Adds rxe2 and rxe3 for as long as it lives, so that two hosts can have two NICs each.
class SecondHostsNics {
 public:
  SecondHostsNics() {
    if (!in_guest()) throw std::runtime_error("NICs are added only in the guest");
    const Outcome made = run_shell(R"(set -e; for i in 2 3; do
        ip link add name nic$i mtu 4200 type veth peer name port$i mtu 4200
        ip link set port$i master switch up
        ip address add 192.0.2.$((i + 1))/24 dev nic$i
        ip link set nic$i up
        rdma link add rxe$i type rxe netdev nic$i
        until grep -q ACTIVE /sys/class/infiniband/rxe$i/ports/1/state; do sleep 0.1; done
      done)");
    if (made.status != 0) throw std::runtime_error("cannot add NICs: " + made.err);
  }
  SecondHostsNics(const SecondHostsNics&) = delete;
  SecondHostsNics& operator=(const SecondHostsNics&) = delete;
  ~SecondHostsNics() {
    run_shell("for i in 2 3; do rdma link delete rxe$i; ip link delete nic$i; done");
  }
};

}  // namespace lockstep::test
