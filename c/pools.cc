// The C interface's pools, and DLPack tensors as views.
#include "c/boundary.h"
#include "hurray/element_type.h"

namespace kvferry::c {
namespace {

// DLPack's codes, some of which are newer than the header that may be at hand.
std::string TypeName(const DLDataType& type) {
  if (type.lanes != 1) return "";
  switch (type.code) {
    case 0:
      return Cat("int", int{type.bits});
    case 1:
      return Cat("uint", int{type.bits});
    case 2:
      return Cat("float", int{type.bits});
    case 4:
      return Cat("bfloat", int{type.bits});
    case 10:
      return "float8_e4m3";
    case 12:
      return "float8_e5m2";
    case 14:
      return "float8_e8m0";
    default:
      return "";
  }
}

absl::StatusOr<View> ViewOf(const DLTensor& tensor, const char* dtype) {
  if (tensor.ndim < 4 || tensor.ndim > 5) {
    return Invalid("ndim is ", tensor.ndim,
                   "; the axes are [page, slot, head, dim]");
  }
  KVFERRY_RETURN_IF_ERROR(Need(tensor.data, "data"));
  KVFERRY_RETURN_IF_ERROR(Need(tensor.shape, "shape"));
  View view{.data = static_cast<char*>(tensor.data) + tensor.byte_offset,
            .dtype = Text(dtype).empty() ? TypeName(tensor.dtype) : dtype,
            .shape = {tensor.shape, tensor.shape + tensor.ndim}};
  const auto type = hurray::ElementTypeFromName(view.dtype);
  if (!type.ok() || std::max<int>(hurray::BitWidth(*type), 8) !=
                        tensor.dtype.bits * tensor.dtype.lanes) {
    return Invalid(
        "its dtype is unknown, or not as wide as the part's; give the part a "
        "dtype of ",
        tensor.dtype.bits * tensor.dtype.lanes, " bits");
  }
  if (tensor.strides != nullptr)
    view.strides = {tensor.strides, tensor.strides + tensor.ndim};
  // Read as a number, since it may be none of the enum's values.
  int32_t device = 0;
  std::memcpy(&device, &tensor.device.device_type, sizeof device);
  if (device == kDLCUDA || device == kDLCUDAManaged) {
    view.location = {Location::Kind::kCuda, tensor.device.device_id};
  } else if (device != kDLCPU && device != kDLCUDAHost) {
    return Invalid("device_type is ", device,
                   ", but a pool must be in host or CUDA memory");
  }
  return view;
}

absl::StatusOr<Part> PartOf(const kvferry_part& given,
                            const kvferry_pool_options& pool) {
  KVFERRY_ASSIGN_OR_RETURN(const auto layers,
                           Array(given.layers, given.layer_count, "layers"));
  Part part{
      .name = Text(given.name),
      .shard = {.first_head = given.first_head,
                .total_heads = given.total_heads,
                .token_rank = pool.token_rank,
                .token_ranks = pool.token_ranks != 0 ? pool.token_ranks : 1,
                .token_block = pool.token_block != 0 ? pool.token_block : 1}};
  KVFERRY_ASSIGN_OR_RETURN(
      const auto scales, Array(given.scales, given.scales_per_layer, "scales"));
  if (given.scales != nullptr && scales.empty())
    return Invalid("it has scales, but scales_per_layer is 0");
  for (size_t i = 0; i < layers.size(); ++i) {
    auto view = ViewOf(layers[i], given.dtype);
    KVFERRY_RETURN_IF_ERROR(Annotate(Cat("layers[", i, "]"), view.status()));
    view->read_only = pool.read_only != 0;
    part.layers.push_back(*std::move(view));
    if (given.layer_numbers != nullptr)
      part.shard.layers.push_back(given.layer_numbers[i]);
    if (!scales.empty())
      part.scales.emplace_back(given.scales + i * scales.size(),
                               given.scales + (i + 1) * scales.size());
  }
  return part;
}

absl::StatusOr<PoolOptions> OptionsOf(const kvferry_pool_options* given) {
  KVFERRY_RETURN_IF_ERROR(CheckStruct(given, "options"));
  KVFERRY_RETURN_IF_ERROR(
      Array(given->parts, given->part_count, "parts").status());
  PoolOptions options{.model = Text(given->model)};
  if (given->ranks != 0 || given->rank != 0) {
    options.rank = given->rank;
    options.ranks = given->ranks;
  }
  // The caller's parts may be longer than ours.
  const kvferry_part* next = given->parts;
  for (size_t i = 0; i < given->part_count; ++i) {
    const std::string name = Cat("parts[", i, "]");
    KVFERRY_RETURN_IF_ERROR(CheckStruct(next, name));
    auto part = PartOf(*next, *given);
    KVFERRY_RETURN_IF_ERROR(Annotate(name, part.status()));
    options.parts.push_back(*std::move(part));
    next = reinterpret_cast<const kvferry_part*>(
        reinterpret_cast<const char*>(next) + next->size);
  }
  return options;
}

}  // namespace

extern "C" {

int kvferry_pool_register(kvferry_agent agent,
                          const kvferry_pool_options* options,
                          kvferry_pool* pool, kvferry_error* error) {
  return With(&Registry::agents, agent.id, error,
              [&](const Agent& self) -> absl::Status {
                KVFERRY_RETURN_IF_ERROR(Need(pool, "pool"));
                KVFERRY_ASSIGN_OR_RETURN(const PoolOptions described,
                                         OptionsOf(options));
                KVFERRY_ASSIGN_OR_RETURN(const Pool made,
                                         self.Register(described));
                pool->id = Known().pools.Add(NextId(), made);
                return absl::OkStatus();
              });
}

int kvferry_pool_issuer(kvferry_pool pool, kvferry_text* issuer,
                        kvferry_error* error) {
  return With(&Registry::pools, pool.id, error, [&](const Pool& self) {
    return Put(self.issuer(), issuer, "issuer");
  });
}

int kvferry_pool_publish(kvferry_pool pool, const char* label,
                         kvferry_error* error) {
  return With(&Registry::pools, pool.id, error,
              [&](const Pool& self) { return self.Publish(Text(label)); });
}

int kvferry_pool_release(kvferry_pool pool, const char* const* tickets,
                         size_t count, kvferry_error* error) {
  return With(&Registry::pools, pool.id, error, [&](const Pool& self) {
    const auto texts = Tickets(tickets, count);
    return texts.ok() ? self.Release(*texts) : texts.status();
  });
}

int kvferry_pool_close(kvferry_pool pool, kvferry_error* error) {
  return Guarded(error, [&] {
    const auto self = Known().pools.Take(pool.id);
    if (self.ok()) self->Close();
    return self.status();
  });
}

}  // extern "C"
}  // namespace kvferry::c
