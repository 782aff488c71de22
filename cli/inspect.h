// What `kvferry inspect` found in its input, and the two ways to print it.
#ifndef KVFERRY_CLI_INSPECT_H_
#define KVFERRY_CLI_INSPECT_H_

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "hurray/file.h"

namespace kvferry::cli {

struct InspectedTensor {
  hurray::Placement placement;
  hurray::Descriptor descriptor;
  std::optional<hurray::Tensor> tensor;  // A lone descriptor has no data.
};

struct Inspection {
  std::string form;  // "descriptor", "stream" or "file".
  uint64_t bytes = 0;
  std::vector<InspectedTensor> tensors;
  std::optional<hurray::FileHeader> header;
  hurray::Metadata metadata;
};

// Visits each of the tensor's values as JSON text. If it has none to give, this
// visits nothing, says why on stderr unless that is plain, and returns false.
bool VisitValues(const InspectedTensor& entry,
                 absl::FunctionRef<void(const std::string&)> visit);

// JSON text: the layout's fields and the sections, each under its name.
std::vector<std::pair<std::string, std::string>> Details(
    const hurray::Descriptor& descriptor);
std::string TypeName(const hurray::MetadataValue& value);
std::string JsonText(const hurray::MetadataValue& value);

void PrintAsJson(const Inspection& inspection, bool values);
void PrintAsTable(const Inspection& inspection, bool values);

}  // namespace kvferry::cli

#endif  // KVFERRY_CLI_INSPECT_H_
