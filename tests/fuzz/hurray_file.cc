// The input is a .hrry file.
#include <cstring>

#include "hurray/file.h"
#include "tests/fuzz/hurray_checks.h"

namespace {

void Read(const hurray::Buffer& bytes) {
  const auto file = hurray::File::Parse(bytes);
  if (!file.ok()) return hurray::fuzz::CheckRefusal(file.status());
  for (const hurray::Record& record : file->records()) {
    const auto tensor = file->Get(record.placement.name);
    if (tensor.ok()) {
      hurray::fuzz::CheckAccepted(*tensor);
    } else {
      hurray::fuzz::CheckRefusal(tensor.status());
    }
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const hurray::Buffer bytes = *hurray::CopyOf(hurray::fuzz::Chars(data, size));
  Read(bytes);
  // The checksum stops nearly every change to the index, so also go without.
  constexpr size_t kFlags = 12;
  constexpr std::byte kHasCrc{4};
  if (size < 64 || (bytes.data[kFlags] & kHasCrc) != kHasCrc) return 0;
  bytes.data[kFlags] &= ~kHasCrc;
  std::memset(bytes.data + size - 12, 0, 4);
  Read(bytes);
  return 0;
}
