// Reads a fuzzer's bytes as choices. Past their end, every choice is zero.
#ifndef KVFERRY_TESTS_FUZZ_INPUT_H_
#define KVFERRY_TESTS_FUZZ_INPUT_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "google/protobuf/message.h"

namespace kvferry::fuzz {

class Input {
 public:
  explicit Input(std::string_view bytes) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }

  // `count` is at most 256.
  int Below(int count);
  bool Flag() { return Below(2) == 1; }
  template <typename Choices>
  const auto& Among(const Choices& choices) {
    return choices[Below(choices.size())];
  }

  // Near `old`, near a power of two, small, or anything.
  int64_t Number(int64_t old);
  // A two-byte length, and then that many bytes.
  std::string_view Text();

  // Changes one field at any depth, so that the rest stays valid.
  void Tamper(google::protobuf::Message& message);

 private:
  void Tamper(std::string& bytes);

  std::string_view rest_;
};

// What Input::Text reads as `text`.
std::string AsText(std::string_view text);

// Requires that an error can go in a log as it is.
void CheckShowable(const absl::Status& status);

}  // namespace kvferry::fuzz

#endif  // KVFERRY_TESTS_FUZZ_INPUT_H_
