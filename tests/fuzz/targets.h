// The fuzz targets. Each aborts on an input that breaks a promise.
#ifndef KVFERRY_TESTS_FUZZ_TARGETS_H_
#define KVFERRY_TESTS_FUZZ_TARGETS_H_

#include <array>
#include <string>
#include <string_view>
#include <vector>

namespace kvferry::fuzz {

struct Target {
  std::string_view name;
  // True if the input was accepted: a ticket parsed, a pull succeeded, or a
  // plan's copies ran.
  bool (*run)(std::string_view input);
  std::vector<std::string> (*seeds)();
};

extern const Target kTicket;
extern const Target kControl;
extern const Target kChunk;
extern const Target kPlanner;
extern const Target kHurrayDescriptor;
extern const Target kHurrayStream;
extern const Target kHurrayFile;

inline constexpr std::array kTargets = {
    &kTicket,           &kControl,      &kChunk,     &kPlanner,
    &kHurrayDescriptor, &kHurrayStream, &kHurrayFile};

}  // namespace kvferry::fuzz

#endif  // KVFERRY_TESTS_FUZZ_TARGETS_H_
