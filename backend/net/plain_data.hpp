// Plain records as bytes. A job's hosts share a byte order.
#pragma once

#include <cstddef>
#include <cstring>
#include <span>
#include <type_traits>
#include <vector>

#include "base/error.hpp"

namespace lockstep::net {

template <typename T>
  requires std::has_unique_object_representations_v<T>
std::vector<std::byte> bytes_of(const T& value) {
  const auto bytes = std::as_bytes(std::span(&value, 1));
  return {bytes.begin(), bytes.end()};
}

template <typename T>
  requires std::has_unique_object_representations_v<T>
T from_bytes(std::span<const std::byte> bytes) {
  if (bytes.size() != sizeof(T)) {
    throw Failure("a peer sent a record of {} bytes where one of {} belongs", bytes.size(),
                  sizeof(T));
  }
  T value;
  std::memcpy(&value, bytes.data(), sizeof(T));
  return value;
}

}  // namespace lockstep::net
