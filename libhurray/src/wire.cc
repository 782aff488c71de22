#include "src/wire.h"

#include "src/text.h"

namespace hurray::internal {

std::string FieldName(const char* scope, int64_t index, const char* name) {
  if (*scope == '\0') return name;
  return Cat(index < 0 ? std::string(scope) : Indexed(scope, index), ".", name);
}

void WireReader::Fail(std::string_view cause) {
  if (!ok()) return;
  status_ =
      Malformed(FieldName(scope_, index_, name_), origin_ + start_, cause);
}

void WireReader::FailShort(uint64_t count) {
  Fail(
      Cat("needs ", count, " bytes, but ", what_, " ends after ", remaining()));
}

}  // namespace hurray::internal
