// Hurray's structures as JSON, under the specification's names.
#include <charconv>
#include <cmath>
#include <iostream>
#include <utility>

#include "absl/strings/escaping.h"
#include "cli/inspect.h"
#include "hurray/dense.h"
#include "nlohmann/json.hpp"

namespace kvferry::cli {
namespace {

using Json = nlohmann::ordered_json;

// JSON has no numbers for NaN and the infinities.
Json Real(double value) {
  if (std::isfinite(value)) return value;
  return std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
}

template <typename Enum>
int Tag(Enum value) {
  return static_cast<int>(value);
}

Json Tiling(absl::Span<const hurray::TileLevel> levels) {
  const hurray::TileLevel& level = levels.front();
  Json json = {{"tile_shape", level.tile_shape},
               {"outer_layout", Tag(level.outer_layout)},
               {"inner_layout", Tag(level.inner_layout)}};
  if (!level.outer_strides.empty()) json["outer_strides"] = level.outer_strides;
  if (!level.inner_strides.empty()) json["inner_strides"] = level.inner_strides;
  if (levels.size() > 1) json["inner"] = Tiling(levels.subspan(1));
  return json;
}

struct LayoutFields {
  Json operator()(hurray::RowMajor /*layout*/) const { return Json::object(); }
  Json operator()(hurray::ColumnMajor /*layout*/) const {
    return Json::object();
  }
  Json operator()(const hurray::Strided& l) const {
    return {{"strides", l.strides}};
  }
  Json operator()(const hurray::Tiled& l) const { return Tiling(l.levels); }
  Json operator()(const hurray::Morton& l) const {
    return {{"morton_bits", l.bits}};
  }
  Json operator()(hurray::Hilbert l) const {
    return {{"hilbert_order", l.order}, {"hilbert_rank", rank}};
  }
  Json operator()(hurray::Coo l) const {
    return {{"nnz", l.nnz}, {"is_sorted", Tag(l.is_sorted)}};
  }
  Json operator()(hurray::Csr l) const { return {{"nnz", l.nnz}}; }
  Json operator()(hurray::Csc l) const { return {{"nnz", l.nnz}}; }
  Json operator()(const hurray::Csf& l) const {
    return {{"nnz", l.nnz}, {"mode_order", l.mode_order}};
  }
  Json operator()(const hurray::BlockPaged& l) const {
    return {{"page_size", l.page_size},
            {"num_pages", l.num_pages},
            {"paged_axis", l.paged_axis},
            {"num_seqs", l.num_seqs},
            {"kv_role", Tag(l.kv_role)},
            {"layer_index", l.layer_index},
            {"block_table_index_type", Tag(l.index_type)}};
  }
  Json operator()(hurray::Composite l) const {
    return {{"composition_rule", Tag(l.rule)},
            {"combine_op", Tag(l.combine_op)},
            {"member_count", l.member_count}};
  }

  size_t rank;
};

Json Section(const hurray::Quantization& q) {
  using enum hurray::Scheme;
  Json json = {{"scheme_tag", Tag(q.scheme)}};
  if (q.scheme == kPerTensor) {
    json["scale"] = q.scale;
    json["zero_point"] = q.zero_point;
    return json;
  }
  json["axis"] = q.axis;
  if (q.scheme != kPerChannel) json["block_size"] = q.block_size;
  json["scale_buffer_index"] = q.scale_buffer;
  if (q.scheme == kPerChannel || q.scheme == kPerBlock) {
    json["symmetric"] = q.zero_point_buffer == hurray::kNoBuffer;
    json["zero_point_buffer_index"] = q.zero_point_buffer;
    json["scale_type_tag"] = Tag(q.scale_type);
  }
  return json;
}

Json Section(const hurray::Statistics& s) {
  return {{"computed_mask", s.computed_mask},
          {"nnz", s.nnz},
          {"sparsity_ratio", Real(s.sparsity_ratio)},
          {"value_min", Real(s.value_min)},
          {"value_max", Real(s.value_max)},
          {"value_abs_max", Real(s.value_abs_max)},
          {"value_mean", Real(s.value_mean)},
          {"value_stddev", Real(s.value_stddev)},
          {"nm_n", s.nm_n},
          {"nm_m", s.nm_m},
          {"has_nan", s.has_nan},
          {"has_inf", s.has_inf}};
}

Json Section(const hurray::ExtensionType& t) {
  return {
      {"bit_width", t.bit_width},         {"packing_factor", t.packing_factor},
      {"is_float", Tag(t.is_float)},      {"is_signed", Tag(t.is_signed)},
      {"sign_bits", t.sign_bits},         {"exponent_bits", t.exponent_bits},
      {"mantissa_bits", t.mantissa_bits}, {"exponent_bias", t.exponent_bias},
      {"has_nan", Tag(t.has_nan)},        {"has_inf", Tag(t.has_inf)}};
}

Json Sections(const hurray::Descriptor& d) {
  Json json = {
      {"layout_fields", std::visit(LayoutFields{d.shape.size()}, d.layout)}};
  if (d.quantization) json["quantization"] = Section(*d.quantization);
  if (d.shard) {
    json["shard"] = {{"parent_shape", d.shard->parent_shape},
                     {"shard_offset", d.shard->offset}};
  }
  if (d.statistics) json["statistics"] = Section(*d.statistics);
  if (d.extension_type) json["extension_type"] = Section(*d.extension_type);
  if (d.member_role) json["member_role"] = Tag(*d.member_role);
  return json;
}

Json Describe(const hurray::Placement& placement, const hurray::Descriptor& d) {
  Json json = {{"name", placement.name.empty() ? Json() : Json(placement.name)},
               {"version", {1, placement.version_minor}},
               {"dtype", hurray::Name(d.type)},
               {"dtype_tag", Tag(d.type)},
               {"layout", hurray::Name(hurray::Tag(d.layout))},
               {"layout_tag", Tag(hurray::Tag(d.layout))},
               {"shape", Json::array()},
               {"byte_offset", d.byte_offset},
               {"buffer_sizes", Json::array()},
               {"buffer_alignments", Json::array()},
               {"sync_modes", Json::array()},
               {"device_tag", nullptr},
               {"memory_class", nullptr},
               {"descriptor_length", placement.descriptor_length},
               {"flags", hurray::Flags(d)}};
  for (uint64_t size : d.shape) {
    json["shape"].push_back(size == hurray::kDynamic ? Json() : Json(size));
  }
  for (const hurray::BufferHandle& handle : d.buffers) {
    json["buffer_sizes"].push_back(handle.byte_size);
    json["buffer_alignments"].push_back(handle.alignment);
    json["sync_modes"].push_back(Tag(handle.sync_mode));
    json["device_tag"] = Tag(handle.device);
    json["memory_class"] = Tag(handle.memory_class);
  }
  json.update(Sections(d));
  return json;
}

struct ItemAsJson {
  Json operator()(double value) const { return Real(value); }
  Json operator()(const hurray::Bytes& bytes) const {
    return absl::BytesToHexString(bytes.data);
  }
  template <typename T>
  Json operator()(const T& value) const {
    return value;
  }
};

// There can be millions of values, so they go around the JSON library.
struct ScalarAsText {
  std::string operator()(double value) const {
    if (!std::isfinite(value)) return Real(value).dump();
    char digits[32];
    std::string text(digits,
                     std::to_chars(digits, std::end(digits), value).ptr);
    return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
  }
  std::string operator()(hurray::Complex value) const {
    return "[" + (*this)(value.real) + "," + (*this)(value.imag) + "]";
  }
  std::string operator()(int64_t value) const { return std::to_string(value); }
  std::string operator()(uint64_t value) const { return std::to_string(value); }
};

void PrintTensor(const InspectedTensor& entry, bool values) {
  std::string text = Describe(entry.placement, entry.descriptor).dump();
  text.pop_back();
  std::cout << text;
  if (values) {
    std::cout << R"(,"values":)";
    bool any = false;
    const bool known = VisitValues(entry, [&](const std::string& value) {
      std::cout << (std::exchange(any, true) ? ',' : '[') << value;
    });
    std::cout << (any ? "]" : known ? "[]" : "null");
  }
  std::cout << "}";
}

}  // namespace

bool VisitValues(const InspectedTensor& entry,
                 absl::FunctionRef<void(const std::string&)> visit) {
  const auto* head = std::get_if<hurray::Composite>(&entry.descriptor.layout);
  if (!entry.tensor ||
      (head != nullptr && head->rule == hurray::CompositionRule::kGroup)) {
    return false;
  }
  const absl::Status status =
      hurray::ForEachValue(*entry.tensor, [&](const hurray::Scalar& value) {
        visit(std::visit(ScalarAsText(), value));
      });
  if (!status.ok()) {
    std::cerr << "kvferry: no values for the tensor at offset "
              << entry.placement.offset << ": " << status.message() << "\n";
  }
  return status.ok();
}

std::vector<std::pair<std::string, std::string>> Details(
    const hurray::Descriptor& descriptor) {
  std::vector<std::pair<std::string, std::string>> details;
  const Json sections = Sections(descriptor);
  for (const auto& [name, fields] : sections.items()) {
    if (!fields.empty()) details.emplace_back(name, fields.dump());
  }
  return details;
}

std::string TypeName(const hurray::MetadataValue& value) {
  const auto* array = std::get_if<hurray::MetadataArray>(&value);
  if (array != nullptr)
    return "array:" + std::string(hurray::Name(array->type));
  return std::string(
      hurray::Name(hurray::TypeOf(std::get<hurray::MetadataItem>(value))));
}

std::string JsonText(const hurray::MetadataValue& value) {
  if (const auto* item = std::get_if<hurray::MetadataItem>(&value)) {
    return std::visit(ItemAsJson(), *item).dump();
  }
  Json list = Json::array();
  for (const auto& item : std::get<hurray::MetadataArray>(value).items) {
    list.push_back(std::visit(ItemAsJson(), item));
  }
  return list.dump();
}

void PrintAsJson(const Inspection& inspection, bool values) {
  std::cout << R"({"tensors":[)";
  const char* separator = "\n";
  for (const InspectedTensor& entry : inspection.tensors) {
    std::cout << std::exchange(separator, ",\n");
    PrintTensor(entry, values);
  }
  std::cout << "\n]";
  if (const auto& header = inspection.header) {
    const Json file = {{"version", {1, header->version_minor}},
                       {"file_flags", header->flags},
                       {"data_buffer_alignment", header->data_alignment}};
    std::cout << R"(,"file":)" << file << R"(,"kv":[)";
    separator = "\n";
    for (const auto& [key, value] : inspection.metadata) {
      std::cout << std::exchange(separator, ",\n") << R"({"key":)" << Json(key)
                << R"(,"type":)" << Json(TypeName(value)) << R"(,"value":)"
                << JsonText(value) << "}";
    }
    std::cout << "\n]";
  }
  std::cout << "}\n";
}

}  // namespace kvferry::cli
