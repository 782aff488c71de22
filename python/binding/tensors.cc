#include "python/binding/tensors.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "hurray/dense.h"
#include "kvferry/view.h"
#include "python/binding/interpreter.h"

namespace kvferry::python {
namespace {

using hurray::Descriptor;
using hurray::Tensor;
using Integers = std::vector<int64_t>;
// A device's text, such as "cuda:0", and its memory class.
using DeviceName = std::tuple<std::string, std::string>;

// -1 becomes a dynamic dimension.
hurray::Dims ToDims(const Integers& sizes) {
  return {sizes.begin(), sizes.end()};
}

hurray::ElementType ToType(std::string_view name) {
  return HurrayValue(hurray::ElementTypeFromName(name));
}

hurray::Device ToDevice(const DeviceName& name) {
  return HurrayValue(hurray::ParseDevice(std::get<0>(name), std::get<1>(name)));
}

auto DeviceFields(const hurray::Device& device) {
  return std::tuple(hurray::Name(device.kind), device.id,
                    hurray::Name(device.memory_class));
}

Tensor FromView(const View& view, const DeviceName& device) {
  const hurray::ElementType type = ToType(view.dtype);
  hurray::Dims shape = ToDims(view.shape);
  hurray::Strides strides =
      view.strides.empty()
          ? hurray::RowMajorStrides(shape)
          : hurray::Strides(view.strides.begin(), view.strides.end());
  // A view counts the bytes of packed elements, and a tensor the elements.
  if (const int in_byte = 8 / hurray::BitWidth(type); in_byte > 1) {
    if (strides.empty() || strides.back() != 1) {
      CheckHurray(absl::UnimplementedError("the last axis of packed " +
                                           view.dtype + " must be contiguous"));
    }
    for (auto& stride : strides) stride *= in_byte;
    strides.back() = 1;
    shape.back() *= in_byte;
  }
  hurray::Device where = ToDevice(device);
  where.id = view.location.ordinal;
  return HurrayValue(Tensor::WrapStrided(
      {static_cast<std::byte*>(view.data), 0, view.owner, view.read_only}, type,
      shape, strides, where));
}

// The package has checked that DLPack can express the tensor.
template <typename... Access>
nb::object Export(const Tensor& tensor, nb::dlpack::dtype type,
                  int device_type) {
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const hurray::Strides strides = tensor.strides().value();
  return nb::cast(nb::ndarray<nb::array_api, Access...>(
      tensor.data(), shape.size(), shape.data(), nb::find(tensor),
      strides.data(), type, device_type, tensor.device().id));
}

struct ScalarAsObject {
  nb::object operator()(hurray::Complex value) const {
    return nb::steal(PyComplex_FromDoubles(value.real, value.imag));
  }
  template <typename T>
  nb::object operator()(T value) const {
    return nb::cast(value);
  }
};

nb::list Values(const Tensor& tensor) {
  nb::list values;
  CheckHurray(hurray::ForEachValue(tensor, [&](const hurray::Scalar& value) {
    values.append(std::visit(ScalarAsObject(), value));
  }));
  return values;
}

Descriptor DecodeBytes(nb::handle data) {
  if (!PyBytes_Check(data.ptr())) {
    return HurrayValue(hurray::Decode(ToBuffer(data).chars()));
  }
  return HurrayValue(
      hurray::Decode({PyBytes_AS_STRING(data.ptr()),
                      static_cast<size_t>(PyBytes_GET_SIZE(data.ptr()))}));
}

void BindDescriptor(nb::module_& module) {
  using Self = const Descriptor&;
  nb::class_<Descriptor>(module, "Descriptor")
      .def_static("decode", &DecodeBytes)
      .def("encode",
           [](Self self) {
             const std::string bytes = HurrayValue(hurray::Encode(self));
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def(
          "__eq__", [](Self self, Self other) { return self == other; },
          nb::is_operator())
      .def("__hash__",
           [](Self self) {
             return std::hash<std::string>()(HurrayValue(hurray::Encode(self)));
           })
      .def_prop_ro("dtype_name",
                   [](Self self) { return hurray::Name(self.type); })
      .def_prop_ro(
          "layout",
          [](Self self) { return hurray::Name(hurray::Tag(self.layout)); })
      .def_prop_ro("is_quantized",
                   [](Self self) { return self.quantization.has_value(); })
      .def_prop_ro(
          "paging",
          [](Self self) -> nb::object {
            const auto* paged = std::get_if<hurray::BlockPaged>(&self.layout);
            if (paged == nullptr) return nb::none();
            return nb::make_tuple(
                paged->page_size, paged->num_pages,
                static_cast<int>(paged->kv_role),
                paged->layer_index == hurray::kNoLayer
                    ? nb::none()
                    : nb::cast(paged->layer_index),
                paged->index_type == hurray::IndexType::kUint32 ? 4 : 8);
          })
      .def_ro("byte_offset", &Descriptor::byte_offset)
      .def_prop_ro("shape",
                   [](Self self) {
                     nb::list shape;
                     for (uint64_t size : self.shape) {
                       shape.append(size == hurray::kDynamic ? nb::none()
                                                             : nb::cast(size));
                     }
                     return nb::tuple(shape);
                   })
      .def_prop_ro("strides", [](Self self) -> nb::object {
        const auto strides = hurray::ElementStrides(self);
        if (!strides) return nb::none();
        return nb::tuple(nb::cast(Integers(strides->begin(), strides->end())));
      });
}

void BindMakers(nb::module_& module) {
  module.def("tensor_from_view", &FromView);
  module.def("tensor_from_buffer", [](nb::handle buffer, std::string_view type,
                                      const Integers& shape,
                                      const DeviceName& device) {
    return HurrayValue(Tensor::Wrap(ToBuffer(buffer), ToType(type),
                                    ToDims(shape), ToDevice(device)));
  });
  module.def("tensor_from_descriptor", [](const Descriptor& descriptor,
                                          const nb::tuple& exporters) {
    std::vector<hurray::Buffer> buffers;
    for (nb::handle each : exporters) buffers.push_back(ToBuffer(each));
    Tensor tensor = HurrayValue(Tensor::Create(descriptor, std::move(buffers)));
    CheckHurray(hurray::CheckData(tensor));
    return tensor;
  });
  module.def("paged_descriptor", [](const Tensor& pool, uint64_t tokens,
                                    uint64_t entries, uint32_t sequences,
                                    uint8_t role, uint32_t layer) {
    const hurray::Dims& shape = pool.shape();
    const Descriptor descriptor{
        .type = pool.type(),
        .shape = {tokens, shape.at(2), shape.at(3)},
        .layout =
            hurray::BlockPaged{.page_size = static_cast<uint32_t>(shape[1]),
                               .num_pages = shape[0],
                               .num_seqs = sequences,
                               .kv_role = static_cast<hurray::KvRole>(role),
                               .layer_index = layer},
        .buffers = {{.byte_size = pool.nbytes().value_or(0)},
                    {.byte_size = 4 * entries},
                    {.byte_size = 4 * (sequences + uint64_t{1})}}};
    CheckHurray(hurray::Validate(descriptor));
    return descriptor;
  });
  module.def("tensor_of_zeros",
             [](std::string_view type, const Integers& shape) {
               return HurrayValue(Tensor::Zeros(ToType(type), ToDims(shape)));
             });
  module.def("element_traits", [](std::string_view name) {
    const hurray::ElementType type = ToType(name);
    const hurray::TypeKind kind = hurray::Kind(type);
    return std::tuple(
        hurray::Name(type), hurray::BitWidth(type),
        kind == hurray::TypeKind::kFloat || kind == hurray::TypeKind::kComplex,
        hurray::IsTier1(type));
  });
  module.def("parse_device", [](const DeviceName& name) {
    return DeviceFields(ToDevice(name));
  });
}

void BindTensor(nb::module_& module) {
  using Self = const Tensor&;
  nb::class_<Tensor>(module, "Tensor")
      .def_prop_ro("descriptor", &Tensor::descriptor)
      .def_prop_ro("device",
                   [](Self self) { return DeviceFields(self.device()); })
      .def_prop_ro("size", &Tensor::size)
      .def_prop_ro("nbytes", &Tensor::nbytes)
      .def_prop_ro("read_only", &Tensor::read_only)
      .def_prop_ro("is_contiguous", &Tensor::is_contiguous)
      .def_prop_ro("members",
                   [](Self self) {
                     return std::vector<Tensor>(self.members().begin(),
                                                self.members().end());
                   })
      .def_prop_ro(
          "buffers",
          [](Self self) {
            if (!hurray::IsHostAccessible(self.device())) {
              CheckHurray(absl::FailedPreconditionError(
                  "the buffers are on " + hurray::ToString(self.device())));
            }
            nb::list buffers;
            for (const auto& each : self.buffers())
              buffers.append(AsMemoryView(each));
            return buffers;
          })
      .def("view",
           [](Self self, const Integers& shape) {
             return HurrayValue(self.View(shape));
           })
      .def("reinterpret",
           [](Self self, std::string_view type) {
             return HurrayValue(self.Reinterpret(ToType(type)));
           })
      .def("slice",
           [](Self self, int64_t axis, int64_t start, int64_t stop,
              int64_t step) {
             return HurrayValue(self.Slice(axis, start, stop, step));
           })
      .def("select",
           [](Self self, int64_t axis, int64_t index) {
             return HurrayValue(self.Select(axis, index));
           })
      .def("permute",
           [](Self self, const Integers& axes) {
             return HurrayValue(self.Permute(axes));
           })
      .def("broadcast_to",
           [](Self self, const Integers& shape) {
             return HurrayValue(self.BroadcastTo(ToDims(shape)));
           })
      .def("copy_from",
           [](Self self, Self source) {
             CheckHurray(Blocking([&] { return self.CopyFrom(source); }));
           })
      .def("clear",
           [](Self self) {
             CheckHurray(Blocking([&] { return self.Clear(); }));
           })
      .def("to_dense",
           [](Self self, const Integers& lengths) {
             return HurrayValue(Blocking([&] {
               return hurray::ToDense(self,
                                      {.sequence_lengths = ToDims(lengths)});
             }));
           })
      .def("values", &Values)
      .def("export",
           [](Self self, uint8_t code, uint8_t bits, int device_type) {
             return (self.read_only()
                         ? Export<nb::ro>
                         : Export<>)(self, {code, bits, 1}, device_type);
           });
}

}  // namespace

void CheckHurray(const absl::Status& status) {
  try {
    RaiseIfError(status);
  } catch (const nb::python_error& error) {
    const nb::object refined = nb::module_::import_("kvferry.hurray._errors")
                                   .attr("refine")(error.value());
    PyErr_SetObject(refined.type().ptr(), refined.ptr());
    throw nb::python_error();
  }
}

// Our own memoryview holds the exporter, so that it cannot resize or close.
hurray::Buffer ToBuffer(nb::handle exporter) {
  const nb::object memory = nb::steal(PyMemoryView_FromObject(exporter.ptr()));
  if (!memory.is_valid()) throw nb::python_error();
  const Py_buffer* view = PyMemoryView_GET_BUFFER(memory.ptr());
  if (PyBuffer_IsContiguous(view, 'C') == 0 ||
      std::string_view(view->format) == "O") {
    CheckHurray(absl::InvalidArgumentError(
        "a buffer must be one run of plain bytes; from_numpy takes strides"));
  }
  return {static_cast<std::byte*>(view->buf), static_cast<size_t>(view->len),
          MakeOwner(memory), view->readonly != 0};
}

nb::object AsMemoryView(const hurray::Buffer& buffer) {
  const nb::object memory = nb::cast(nb::ndarray<nb::memview, uint8_t>(
      buffer.data, {buffer.size}, KeepAlive(buffer.owner)));
  return buffer.read_only ? memory.attr("toreadonly")() : memory;
}

void BindTensors(nb::module_& module) {
  BindDescriptor(module);
  BindTensor(module);
  BindMakers(module);
}

}  // namespace kvferry::python
