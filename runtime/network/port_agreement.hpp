// Which NICs a job uses, given what each rank could open. A pure function, so all ranks agree.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace lockstep::runtime {

struct PortList {
  std::string owner;  ///< "rank 3 (host node17)"
  std::vector<std::string> names;
  std::vector<std::string> problems;  ///< for each port; empty if it is usable
};

struct PortAgreement {
  /// [rail][rank]: a position in that rank's list. Only rails that work on every rank are here.
  std::vector<std::vector<int>> rails;
  /// For each rail that is left out, the first rank that lacks it, and why.
  std::vector<std::string> losses;
};

/// Lists of one length are matched by position, since hosts may name their NICs differently. If
/// some host is short of one, names tell which.
PortAgreement agree_on_ports(std::span<const PortList> lists);

}  // namespace lockstep::runtime
