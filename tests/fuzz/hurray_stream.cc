// The input is a stream, which both kinds of reader must judge alike.
#include "tests/fuzz/hurray_checks.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view input = hurray::fuzz::Chars(data, size);
  const auto in_place = hurray::StreamReader(*hurray::CopyOf(input)).ReadAll();
  const auto pulled = hurray::fuzz::ReaderOf(input).ReadAll();
  hurray::fuzz::Require(in_place.status() == pulled.status(),
                        "the two readers agree");
  if (!in_place.ok()) {
    hurray::fuzz::CheckRefusal(in_place.status());
    return 0;
  }
  for (const auto& [placement, tensor] : *in_place) {
    if (placement.depth == 0) hurray::fuzz::CheckAccepted(tensor);
  }
  return 0;
}
