// Values in and out of control messages. All ranks run one build on one kind of processor, so a
// plain value travels as its bytes.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/error.hpp"

namespace lockstep::runtime {

using Packet = std::string;

template <typename T>
concept Plain = std::is_trivially_copyable_v<T> && !std::is_pointer_v<T> && !std::is_array_v<T> &&
                !std::is_same_v<T, std::string_view>;

template <Plain T>
void append(Packet& packet, const T& value) {
  packet.append(reinterpret_cast<const char*>(&value), sizeof value);
}

inline void append(Packet& packet, std::string_view text) {
  append(packet, std::uint64_t{text.size()});
  packet += text;
}

template <typename T>
void append(Packet& packet, const std::vector<T>& values) {
  append(packet, std::uint64_t{values.size()});
  for (const T& value : values) append(packet, value);
}

/// Takes plain values, strings and vectors of either.
template <typename... Values>
Packet pack(const Values&... values) {
  Packet packet;
  (append(packet, values), ...);
  return packet;
}

/// Reads what pack() wrote, in the same order. Throws Failure if the packet ends too soon.
class Unpacker {
 public:
  explicit Unpacker(std::string_view packet) : rest_(packet) {}

  template <typename T>
  T take() {
    T value{};
    read(value);
    return value;
  }

 private:
  std::string_view next(std::uint64_t bytes) {
    if (bytes > rest_.size()) throw Failure("a control message is cut short");
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(bytes);
    return taken;
  }

  template <Plain T>
  void read(T& value) {
    std::memcpy(static_cast<void*>(&value), next(sizeof value).data(), sizeof value);
  }
  void read(std::string& text) { text = next(take<std::uint64_t>()); }
  template <typename T>
  void read(std::vector<T>& values) {
    for (auto left = take<std::uint64_t>(); left > 0; --left) values.push_back(take<T>());
  }

  std::string_view rest_;
};

/// For a packet that holds one value.
template <typename T>
T unpack(std::string_view packet) {
  return Unpacker(packet).take<T>();
}

}  // namespace lockstep::runtime
