// What every function of the C interface does with its arguments and results.
#ifndef KVFERRY_C_BOUNDARY_H_
#define KVFERRY_C_BOUNDARY_H_

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <mutex>
#include <new>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "agent/base/status.h"
#include "kvferry/agent.h"
#include "kvferry/c.h"

namespace kvferry::c {

// Runs `call`, and turns its status or its exception into a code and a message.
int Guarded(kvferry_error* error, absl::FunctionRef<absl::Status()> call);

// What becomes KVFERRY_PENDING.
absl::Status Pending();

inline absl::Status Need(const void* pointer, std::string_view name) {
  return pointer != nullptr ? absl::OkStatus() : Invalid(name, " is null");
}

inline std::string Text(const char* text) {
  return text != nullptr ? text : "";
}
absl::Status Put(std::string_view text, kvferry_text* out,
                 std::string_view name);
absl::StatusOr<std::vector<std::string>> Tickets(const char* const* tickets,
                                                 size_t count);
absl::Duration Timeout(double seconds);
Stream StreamOf(void* stream);

template <size_t kSize>
void CopyText(std::string_view text, char (&out)[kSize]) {
  out[text.copy(out, kSize - 1)] = 0;
}

template <typename T>
absl::StatusOr<std::span<const T>> Array(const T* first, size_t count,
                                         std::string_view name) {
  constexpr size_t kMost = 1 << 22;
  if (count > kMost) return Invalid(name, " has more than ", kMost, " entries");
  if (count > 0)
    KVFERRY_RETURN_IF_ERROR(Need(static_cast<const void*>(first), name));
  return std::span(first, count);
}

// Every struct has its first size so far. A later header's may be longer, as
// long as the caller sets none of what this library lacks.
template <typename Struct>
absl::Status CheckStruct(const Struct* given, std::string_view name) {
  constexpr size_t kMostBytes = 4096;
  KVFERRY_RETURN_IF_ERROR(Need(given, name));
  const auto* bytes = reinterpret_cast<const char*>(given);
  size_t size = 0;
  std::memcpy(&size, bytes, sizeof size);
  if (size < sizeof(Struct) || size > kMostBytes) {
    return Invalid(name, ".size is ", size, "; set it to the struct's sizeof, ",
                   sizeof(Struct));
  }
  if (std::all_of(bytes + sizeof(Struct), bytes + size,
                  [](char c) { return c == 0; }))
    return absl::OkStatus();
  return absl::UnimplementedError(Cat(name, " sets a field that kvferry ",
                                      Version(), " lacks; upgrade it"));
}

// The objects behind one kind of handle. No id is used twice.
template <typename Object>
class Handles {
 public:
  explicit Handles(std::string_view kind) : kind_(kind) {}

  uint64_t Add(uint64_t id, const Object& object) {
    const std::lock_guard lock(mutex_);
    objects_.emplace(id, object);
    return id;
  }

  absl::StatusOr<Object> Get(uint64_t id) {
    const std::lock_guard lock(mutex_);
    const auto found = objects_.find(id);
    if (found == objects_.end()) return Unknown();
    return found->second;
  }

  absl::StatusOr<Object> Take(uint64_t id) {
    const std::lock_guard lock(mutex_);
    auto node = objects_.extract(id);
    if (!node) return Unknown();
    return std::move(node.mapped());
  }

 private:
  absl::Status Unknown() const {
    return Invalid("the ", kind_, " is closed, or was never made");
  }

  const std::string_view kind_;
  std::mutex mutex_;
  absl::flat_hash_map<uint64_t, Object> objects_;
};

// They are never destroyed, since other threads may outlive main.
struct Registry {
  Handles<Agent> agents{"agent"};
  Handles<Pool> pools{"pool"};
  Handles<Offer> offers{"offer"};
  Handles<Transfer> transfers{"transfer"};
  Handles<Memory> memory{"memory"};
};
Registry& Known();
// For an agent or a pool.
uint64_t NextId();

// Runs `call` on the object behind a handle.
template <typename Object, typename Call>
int With(Handles<Object> Registry::* kind, uint64_t id, kvferry_error* error,
         const Call& call) {
  return Guarded(error, [&]() -> absl::Status {
    KVFERRY_ASSIGN_OR_RETURN(const Object object, (Known().*kind).Get(id));
    return call(object);
  });
}

}  // namespace kvferry::c

#endif  // KVFERRY_C_BOUNDARY_H_
