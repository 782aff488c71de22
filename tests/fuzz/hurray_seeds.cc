// Writes the sample tensors into the folders descriptor, stream and file, under
// the current one, for the fuzzers to start from.
#include <fstream>

#include "hurray/file.h"
#include "tests/fuzz/hurray_checks.h"
#include "tests/libhurray/samples.h"

int main() {
  for (const hurray::NamedTensor& sample : hurray::Samples()) {
    const std::string bytes = hurray::fuzz::StreamOf(sample.tensor);
    std::ofstream("descriptor/" + sample.name) << bytes;
    std::ofstream("stream/" + sample.name) << bytes;
    const absl::Status status =
        hurray::Save("file/" + sample.name, {sample}, hurray::SampleMetadata(),
                     {.durable = false});
    hurray::fuzz::Require(status.ok(), "a sample can be saved");
  }
}
