// The grammar of NCCL_IB_HCA and NCCL_SOCKET_IFNAME: [^][=]name[:port[:rail[:plane]]],...
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::net {

/// Names are prefixes, or whole names after `=`. `^` turns the list into one of exclusions.
class NameFilter {
 public:
  /// Empty text accepts everything. An entry whose port is empty or not a number takes all ports.
  /// Rails and planes are passed over.
  explicit NameFilter(std::string_view text);

  bool accepts(std::string_view name, std::optional<int> port = {}) const;

 private:
  struct Entry {
    std::string name;
    std::optional<int> port;
  };

  std::vector<Entry> entries_;
  bool excludes_ = false;
  bool exact_ = false;
};

}  // namespace lockstep::net
