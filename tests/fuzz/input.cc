#include "tests/fuzz/input.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "agent/base/status.h"
#include "google/protobuf/descriptor.h"
#include "tests/core/test_pool.h"

namespace kvferry::fuzz {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

// Mostly a field that is set, since that one is likely to be read.
const FieldDescriptor* PickField(Input& input, const Message& message) {
  std::vector<const FieldDescriptor*> set;
  message.GetReflection()->ListFields(message, &set);
  if (!set.empty() && input.Below(4) != 3) return input.Among(set);
  const int count = message.GetDescriptor()->field_count();
  return count == 0 ? nullptr
                    : message.GetDescriptor()->field(input.Below(count));
}

}  // namespace

int Input::Below(int count) {
  if (rest_.empty()) return 0;
  const auto byte = static_cast<uint8_t>(rest_.front());
  rest_.remove_prefix(1);
  return byte % count;
}

int64_t Input::Number(int64_t old) {
  uint64_t number = 0;
  switch (Below(4)) {
    case 0:
      return static_cast<uint64_t>(old) + Below(9) - 4;
    case 1:
      return Below(256) - 16;
    case 2:
      number = uint64_t{1} << Below(64);
      number += Below(3) - 1;
      return Flag() ? -number : number;
    default:
      for (int i = 0; i < 8; ++i) number |= uint64_t{1} * Below(256) << 8 * i;
      return number;
  }
}

std::string_view Input::Text() {
  const int low = Below(256);
  const std::string_view text = rest_.substr(0, low + 256 * Below(256));
  rest_.remove_prefix(text.size());
  return text;
}

std::string AsText(std::string_view text) {
  return std::string{static_cast<char>(text.size()),
                     static_cast<char>(text.size() >> 8)}
      .append(text);
}

void Input::Tamper(std::string& bytes) {
  const size_t at = std::min<size_t>(Below(256), bytes.size());
  const int width = 1 << Below(5);
  if (width > 8) {
    bytes.resize(at);
    bytes += Text();
    return;
  }
  int64_t word = 0;
  const size_t count = bytes.copy(reinterpret_cast<char*>(&word), width, at);
  word = Number(word);
  std::memcpy(bytes.data() + at, &word, count);
}

void Input::Tamper(Message& message) {
  const FieldDescriptor* field = PickField(*this, message);
  if (field == nullptr) return;
  const Reflection& access = *message.GetReflection();
  // In a list, the index one past the end appends, and the next one removes.
  const bool list = field->is_repeated();
  const int size = list ? access.FieldSize(message, field) : 0;
  const int index = list ? Below(std::min(size + 2, 256)) : 0;
  if (index > size) {
    if (size > 0) access.RemoveLast(&message, field);
    return;
  }
  const auto change = [&](auto get, auto set, auto get_at, auto set_at,
                          auto add, const auto& edit) {
    if (!list) {
      (access.*set)(&message, field, edit((access.*get)(message, field)));
    } else if (index < size) {
      (access.*set_at)(&message, field, index,
                       edit((access.*get_at)(message, field, index)));
    } else {
      (access.*add)(&message, field,
                    edit(decltype((access.*get)(message, field))()));
    }
  };
#define KVFERRY_CHANGE(Type, edit)                                       \
  change(&Reflection::Get##Type, &Reflection::Set##Type,                 \
         &Reflection::GetRepeated##Type, &Reflection::SetRepeated##Type, \
         &Reflection::Add##Type, edit)
  const auto integer = [this](int64_t old) { return Number(old); };
  const auto real = [this](float old) {
    return std::bit_cast<float, uint32_t>(Number(std::bit_cast<int32_t>(old)));
  };
  const auto text = [this](std::string old) {
    Tamper(old);
    return old;
  };
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return KVFERRY_CHANGE(Int32, integer);
    case FieldDescriptor::CPPTYPE_INT64:
      return KVFERRY_CHANGE(Int64, integer);
    case FieldDescriptor::CPPTYPE_UINT32:
      return KVFERRY_CHANGE(UInt32, integer);
    case FieldDescriptor::CPPTYPE_UINT64:
      return KVFERRY_CHANGE(UInt64, integer);
    case FieldDescriptor::CPPTYPE_BOOL:
      return KVFERRY_CHANGE(Bool, std::logical_not());
    case FieldDescriptor::CPPTYPE_FLOAT:
      return KVFERRY_CHANGE(Float, real);
    case FieldDescriptor::CPPTYPE_STRING:
      return KVFERRY_CHANGE(String, text);
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return Tamper(!list ? *access.MutableMessage(&message, field)
                    : index < size
                        ? *access.MutableRepeatedMessage(&message, field, index)
                        : *access.AddMessage(&message, field));
    default:
      test::Require(false, "Input::Tamper knows every type of field");
  }
#undef KVFERRY_CHANGE
}

void CheckShowable(const absl::Status& status) {
  const std::string message(status.message());
  test::Require(Printable(message) == message, "an error is printable");
}

}  // namespace kvferry::fuzz
