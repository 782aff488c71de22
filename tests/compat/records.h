// Reads what version 1 of the protocol recorded in tests/compat/v1. Peers that
// are still running send those bytes: add records, and never change one.
#ifndef KVFERRY_TESTS_COMPAT_RECORDS_H_
#define KVFERRY_TESTS_COMPAT_RECORDS_H_

#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "gtest/gtest.h"

namespace kvferry::test {

inline std::string RecordsPath(const std::string& name) {
  return KVFERRY_SOURCE_DIR "/tests/compat/v1/" + name + ".tsv";
}

// The columns of each line that is not a comment.
inline std::vector<std::vector<std::string>> ReadRecords(
    const std::string& name) {
  std::ifstream file(RecordsPath(name));
  std::vector<std::vector<std::string>> records;
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with('#')) records.push_back(absl::StrSplit(line, '\t'));
  }
  EXPECT_FALSE(records.empty()) << RecordsPath(name);
  return records;
}

}  // namespace kvferry::test

#endif  // KVFERRY_TESTS_COMPAT_RECORDS_H_
