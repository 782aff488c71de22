#include "agent/sidecar/wire.h"

#include "agent/sidecar/socket.h"

namespace kvferry::sidecar {

void SetError(const absl::Status& status, v1::Error& error) {
  error.set_code(status.raw_code());
  error.set_message(std::string(status.message()));
}

absl::Status StatusOf(const v1::Error& error) {
  return {static_cast<absl::StatusCode>(error.code()), error.message()};
}

int64_t Nanoseconds(Time time) {
  return Duration(time.time_since_epoch()).count();
}

Files Identity() {
  Files files;
  if (File process = ThisProcess(); process.open()) {
    files.push_back(std::move(process));
  }
  return files;
}

}  // namespace kvferry::sidecar
