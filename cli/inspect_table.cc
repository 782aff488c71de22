// What `kvferry inspect` prints for people.
#include <iostream>
#include <map>

#include "absl/strings/str_join.h"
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

// Names in place of the format's numbers. The JSON keeps those.
std::string InWords(const std::string& fields) {
  return absl::StrReplaceAll(
      fields, {{"scheme_tag=1", "scheme=per-tensor"},
               {"scheme_tag=2", "scheme=per-channel"},
               {"scheme_tag=3", "scheme=per-block"},
               {"scheme_tag=4", "scheme=nf4"},
               {"scheme_tag=5", "scheme=mxfp"},
               {"kv_role=0", "kv_role=key"},
               {"kv_role=1", "kv_role=value"},
               {"kv_role=2", "kv_role=generic"},
               {"block_table_index_type=0", "block_table_index_type=uint32"},
               {"block_table_index_type=1", "block_table_index_type=uint64"},
               {"_index=4294967295", "_index=none"}});
}

std::string DetailsOf(const InspectedTensor& entry, bool values) {
  auto details = Details(entry.descriptor);
  for (auto& [name, json] : details) {
    if (json.starts_with('{')) json = json.substr(1, json.size() - 2);
    json = InWords(
        absl::StrReplaceAll(json, {{",\"", ", "}, {"\":", "="}, {"\"", ""}}));
  }
  if (entry.descriptor.byte_offset != 0) {
    details.emplace_back("byte_offset", Cat(entry.descriptor.byte_offset));
  }
  if (values) details.emplace_back("values", FirstValues(entry));
  std::string lines;
  for (const auto& [name, text] : details) {
    lines += Cat("  ", name, ": ", trial::Wrap(text, name.size() + 4), "\n");
  }
  return lines;
}

// Tensors that are alike, as a snapshot's layers are, share one block.
void PrintDetails(const Inspection& inspection, bool values) {
  std::map<std::string, std::vector<std::string>> labels;
  std::vector<std::string> blocks;
  for (size_t i = 0; i < inspection.tensors.size(); ++i) {
    const std::string lines = DetailsOf(inspection.tensors[i], values);
    if (lines.empty()) continue;
    if (!labels.contains(lines)) blocks.push_back(lines);
    labels[lines].push_back(Label(inspection, i));
  }
  for (const std::string& lines : blocks) {
    std::cout << "\n"
              << trial::Wrap(absl::StrJoin(labels[lines], ", "), 0) << "\n"
              << lines;
  }
}

}  // namespace

void PrintAsTable(const Inspection& inspection, bool values) {
  const size_t count = inspection.tensors.size();
  std::cout << "A Hurray " << inspection.form << " of "
            << trial::FormatBytes(inspection.bytes) << ", with " << count
            << (count == 1 ? " tensor.\n" : " tensors.\n");
  if (count != 0) std::cout << "\n" << trial::Tabulate(TensorRows(inspection));
  PrintDetails(inspection, values);
  if (!inspection.metadata.empty()) std::cout << "\nMetadata\n";
  for (const auto& [key, value] : inspection.metadata) {
    std::cout << "  " << Printable(key) << " (" << TypeName(value)
              << "): " << Printable(JsonText(value)) << "\n";
  }
}

}  // namespace kvferry::cli
