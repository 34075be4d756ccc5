#include "runtime/abi/boundary.hpp"

#include "base/forks.hpp"

namespace lockstep::runtime {
namespace {

struct LastError {
  std::mutex mutex;
  std::string text;
};

LastError& process_error() { return process_state<LastError>(); }

}  // namespace

ncclResult_t note_current_exception(const char* function, bool announce) noexcept {
  const auto note = [&](std::string_view message, ncclResult_t code) {
    const std::string_view place = message.starts_with(function) ? "" : function;
    // Clients often print only the code's text, and some replace ncclGetLastError with their own.
    if (announce) Log::of_process().announce(LogLevel::error, message, place);
    const std::scoped_lock lock(process_error().mutex);
    process_error().text = fmt::format("{}{}{}", place, place.empty() ? "" : ": ", message);
    return code;
  };
  try {
    throw;
  } catch (const Misuse& error) {
    return note(error.what(), ncclInvalidUsage);
  } catch (const BadInput& error) {
    return note(error.what(), ncclInvalidArgument);
  } catch (const PeerFailure& error) {
    return note(error.what(), ncclRemoteError);
  } catch (const std::logic_error& error) {
    return note(error.what(), ncclInternalError);
  } catch (const std::exception& error) {
    return note(error.what(), ncclSystemError);
  } catch (...) {
    return note("an unknown exception", ncclInternalError);
  }
}

std::string last_error() {
  const std::scoped_lock lock(process_error().mutex);
  return process_error().text;
}

}  // namespace lockstep::runtime
