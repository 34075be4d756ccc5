// What every nccl function does at the edge: check C arguments, and turn exceptions into codes.
#pragma once

#include <lockstep/nccl.h>

#include <bit>

#include "runtime/common/errors.hpp"
#include "runtime/communicator/group.hpp"

namespace lockstep::runtime {

/// For use in a catch block. Keeps the message for ncclGetLastError, and returns the code.
/// With `announce`, it prints the message too, unless the process has done so before.
ncclResult_t note_current_exception(const char* function, bool announce = true) noexcept;

/// The last message that was noted in this process.
std::string last_error();

template <typename Body>
ncclResult_t guarded(const char* function, Body body) noexcept {
  try {
    body();
    return ncclSuccess;
  } catch (...) {
    return note_current_exception(function);
  }
}

/// For a step whose failure does not make its function fail.
template <typename Body>
void quietly(const char* function, Body body) noexcept {
  try {
    body();
  } catch (...) {
    note_current_exception(function, /*announce=*/false);
  }
}

/// For a function that may be part of a group: `body` adds its work to the group that it is given.
template <typename Body>
ncclResult_t grouped(const char* function, Body body) noexcept {
  Group& group = Group::of_this_thread();
  group.start();
  const ncclResult_t added = guarded(function, [&] {
    try {
      body(group);
    } catch (...) {
      group.spoil(std::current_exception());
      throw;
    }
  });
  const ncclResult_t ended = guarded(function, [&] { group.end(); });
  return added != ncclSuccess ? added : ended;
}

template <typename T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) throw BadInput("{} is null", name);
  return *pointer;
}

/// By reference, since C callers can pass values that the enumeration does not have.
inline DataType data_type_of(const ncclDataType_t& type) {
  const auto value = std::bit_cast<int>(type);
  if (value < 0 || value >= ncclNumTypes) throw BadInput("{} is not a data type", value);
  return static_cast<DataType>(value);
}

inline Bytes checked_bytes(std::size_t count, DataType type) {
  if (count > kMaxBytes / size_of(type)) {
    throw BadInput("{} elements of {} are more than {}", count, type, readable(kMaxBytes));
  }
  return size_of(type) * count;
}

inline Rank rank_among(int ranks, int rank, const char* role) {
  if (rank < 0 || rank >= ranks) {
    throw BadInput("{} {} is not among the ranks 0 to {}", role, rank, ranks - 1);
  }
  return Rank{rank};
}

}  // namespace lockstep::runtime
