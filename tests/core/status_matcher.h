// Compares errors in tests.
#ifndef KVFERRY_TESTS_CORE_STATUS_MATCHER_H_
#define KVFERRY_TESTS_CORE_STATUS_MATCHER_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "gtest/gtest.h"

namespace kvferry::test {

using Code = absl::StatusCode;

inline testing::AssertionResult Fails(const absl::Status& status, Code code,
                                      std::string_view words) {
  if (status.code() == code &&
      std::string(status.message()).find(words) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "the status is " << status;
}

}  // namespace kvferry::test

#endif  // KVFERRY_TESTS_CORE_STATUS_MATCHER_H_
