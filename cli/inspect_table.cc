// What `kvferry inspect` prints for people.
#include <iostream>

#include "absl/strings/str_replace.h"
#include "agent/base/status.h"
#include "cli/inspect.h"
#include "trial/text.h"

namespace kvferry::cli {
namespace {

using Rows = std::vector<std::vector<std::string>>;

std::string ShapeText(const hurray::Dims& shape) {
  std::string text;
  for (uint64_t size : shape) {
    text += Cat(text.empty() ? "" : ", ",
                size == hurray::kDynamic ? "?" : Cat(size));
  }
  return Cat("[", text, "]");
}

std::string Label(const Inspection& inspection, size_t i) {
  const std::string& name = inspection.tensors[i].placement.name;
  return name.empty() ? Cat("#", i) : Printable(name);
}

Rows TensorRows(const Inspection& inspection) {
  Rows rows = {{"Tensor", "type", "shape", "layout", "device", "data"}};
  for (size_t i = 0; i < inspection.tensors.size(); ++i) {
    const auto& [placement, d, tensor] = inspection.tensors[i];
    int64_t bytes = 0;
    for (const hurray::BufferHandle& handle : d.buffers) {
      bytes += std::min<int64_t>(handle.byte_size, INT64_MAX - bytes);
    }
    rows.push_back(
        {std::string(2 * placement.depth, ' ') + Label(inspection, i),
         std::string(hurray::Name(d.type)), ShapeText(d.shape),
         std::string(hurray::Name(hurray::Tag(d.layout))),
         std::string(d.buffers.empty() ? "-"
                                       : hurray::Name(d.buffers[0].device)),
         trial::FormatBytes(bytes)});
  }
  return rows;
}

std::string FirstValues(const InspectedTensor& entry) {
  constexpr int64_t kShown = 64;
  std::string text;
  int64_t count = 0;
  const bool known = VisitValues(entry, [&](const std::string& value) {
    if (++count <= kShown) text += Cat(count == 1 ? "" : ", ", value);
  });
  if (count > kShown) {
    text += Cat(" and ", trial::FormatCount(count - kShown),
                " more, which --json shows");
  }
  return known && count != 0 ? text : "none";
}

void PrintDetails(const Inspection& inspection, size_t i, bool values) {
  const InspectedTensor& entry = inspection.tensors[i];
  auto details = Details(entry.descriptor);
  for (auto& [name, json] : details) {
    if (json.starts_with('{')) json = json.substr(1, json.size() - 2);
    json = absl::StrReplaceAll(json, {{",\"", ", "}, {"\":", "="}, {"\"", ""}});
  }
  if (entry.descriptor.byte_offset != 0) {
    details.emplace_back("byte_offset", Cat(entry.descriptor.byte_offset));
  }
  if (values) details.emplace_back("values", FirstValues(entry));
  if (!details.empty()) std::cout << "\n" << Label(inspection, i) << "\n";
  for (const auto& [name, text] : details) {
    std::cout << "  " << name << ": " << trial::Wrap(text, name.size() + 4)
              << "\n";
  }
}

}  // namespace

void PrintAsTable(const Inspection& inspection, bool values) {
  const size_t count = inspection.tensors.size();
  std::cout << "A Hurray " << inspection.form << " of "
            << trial::FormatBytes(inspection.bytes) << ", with " << count
            << (count == 1 ? " tensor.\n" : " tensors.\n");
  if (count != 0) std::cout << "\n" << trial::Tabulate(TensorRows(inspection));
  for (size_t i = 0; i < count; ++i) PrintDetails(inspection, i, values);
  if (!inspection.metadata.empty()) std::cout << "\nMetadata\n";
  for (const auto& [key, value] : inspection.metadata) {
    std::cout << "  " << Printable(key) << " (" << TypeName(value)
              << "): " << Printable(JsonText(value)) << "\n";
  }
}

}  // namespace kvferry::cli
