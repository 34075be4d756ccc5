#include "runtime/abi/boundary.hpp"

namespace lockstep::runtime {
namespace {

struct LastError {
  std::mutex mutex;
  std::string text;
};

/// Never destroyed, since programs call the library from their own static destructors.
LastError& process_error() {
  static auto* const error = new LastError;
  return *error;
}

ncclResult_t note(const char* function, std::string_view message, ncclResult_t code) {
  // Clients often print only the code's text, and some replace ncclGetLastError with their own.
  Log::of_process().announce(LogLevel::error, message,
                             message.starts_with(function) ? "" : function);
  const std::scoped_lock lock(process_error().mutex);
  process_error().text = message.starts_with(function) ? std::string(message)
                                                       : fmt::format("{}: {}", function, message);
  return code;
}

}  // namespace

ncclResult_t note_current_exception(const char* function) noexcept {
  try {
    throw;
  } catch (const Misuse& error) {
    return note(function, error.what(), ncclInvalidUsage);
  } catch (const BadInput& error) {
    return note(function, error.what(), ncclInvalidArgument);
  } catch (const PeerFailure& error) {
    return note(function, error.what(), ncclRemoteError);
  } catch (const std::logic_error& error) {
    return note(function, error.what(), ncclInternalError);
  } catch (const std::exception& error) {
    return note(function, error.what(), ncclSystemError);
  } catch (...) {
    return note(function, "an unknown exception", ncclInternalError);
  }
}

std::string last_error() {
  const std::scoped_lock lock(process_error().mutex);
  return process_error().text;
}

}  // namespace lockstep::runtime
