#include "c/boundary.h"

#include <atomic>
#include <exception>

namespace kvferry::c {
namespace {

int Tell(int code, std::string_view message, kvferry_error* error) {
  if (error == nullptr) return code;
  error->code = code;
  CopyText(message, error->message);
  return code;
}

}  // namespace

absl::Status Pending() { return absl::UnknownError("it has not ended yet"); }

int Guarded(kvferry_error* error, absl::FunctionRef<absl::Status()> call) {
  try {
    const absl::Status status = call();
    return Tell(
        status == Pending() ? KVFERRY_PENDING : static_cast<int>(status.code()),
        {status.message().data(), status.message().size()}, error);
  } catch (const std::bad_alloc&) {
    return Tell(KVFERRY_RESOURCE_EXHAUSTED, "the process is out of memory",
                error);
  } catch (const std::exception& thrown) {
    return Tell(KVFERRY_INTERNAL, thrown.what(), error);
  }
}

absl::Status Put(std::string_view text, kvferry_text* out,
                 std::string_view name) {
  KVFERRY_RETURN_IF_ERROR(Need(out, name));
  CopyText(text, out->text);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> Tickets(const char* const* tickets,
                                                 size_t count) {
  KVFERRY_ASSIGN_OR_RETURN(const auto given, Array(tickets, count, "tickets"));
  std::vector<std::string> texts(count);
  std::ranges::transform(given, texts.begin(), Text);
  return texts;
}

absl::Duration Timeout(double seconds) {
  return seconds < 0 ? absl::InfiniteDuration() : absl::Seconds(seconds);
}

Stream StreamOf(void* stream) {
  return stream != nullptr ? Stream(reinterpret_cast<uintptr_t>(stream))
                           : Stream();
}

Registry& Known() {
  static auto* const registry = new Registry;
  return *registry;
}

uint64_t NextId() {
  static std::atomic<uint64_t> last = uint64_t{1} << 62;
  return ++last;
}

}  // namespace kvferry::c
