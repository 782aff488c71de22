#include "python/binding/dlpack.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include <string>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kvferry/view.h"

namespace kvferry::python {
namespace {

// The start of dlpack.h's DLManagedTensorVersioned, which nanobind keeps to
// itself.
struct Versioned {
  uint32_t major;
  uint32_t minor;
  void* manager_context;
  void (*deleter)(Versioned*);
  uint64_t flags;
};
constexpr uint64_t kIsCopied = 1 << 1;
constexpr uint64_t kIsPadded = 1 << 2;  // Narrow elements take a byte each.

// Null for a capsule from before DLPack 1.0.
Versioned* HeaderOf(nb::handle capsule) {
  constexpr const char* kName = "dltensor_versioned";
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nullptr;
  return static_cast<Versioned*>(PyCapsule_GetPointer(capsule.ptr(), kName));
}

bool IsOnCuda(const AnyArray& array) {
  return array.device_type() == nb::device::cuda::value ||
         array.device_type() == nb::device::cuda_managed::value;
}

// A capsule, consumed. Its producer keeps the memory until this goes.
struct Array {
  explicit Array(nb::handle capsule) {
    const Versioned* header = HeaderOf(capsule);
    if (header != nullptr && header->major != 1) {
      throw nb::buffer_error(absl::StrCat("it has major version ",
                                          header->major,
                                          ", and only 1 is known")
                                 .c_str());
    }
    const bool padded = header != nullptr && (header->flags & kIsPadded) != 0;
    nb::ndarray<> writable;
    read_only = !nb::try_cast(capsule, writable, /*convert=*/false);
    array = read_only ? nb::cast<AnyArray>(capsule, /*convert=*/false)
                      : AnyArray(writable);
    type = array.dtype();
    shape = {array.shape_ptr(), array.shape_ptr() + array.ndim()};
    strides = {array.stride_ptr(), array.stride_ptr() + array.ndim()};
    if (type.bits * type.lanes >= 8) return;
    if (padded) {
      type = {type.code, 8, 1};
    } else {
      CountBytes();
    }
  }

  // Describes packed elements by the byte, as PyTorch does with its "x2" types.
  void CountBytes() {
    const int bits = type.bits * type.lanes;
    const int64_t in_byte = bits > 0 && 8 % bits == 0 ? 8 / bits : 0;
    bool whole = in_byte > 0 && !shape.empty() && strides.back() == 1 &&
                 shape.back() % in_byte == 0;
    for (size_t axis = 0; whole && axis + 1 < shape.size(); ++axis) {
      whole = shape[axis] == 1 || strides[axis] % in_byte == 0;
      strides[axis] /= in_byte;
    }
    if (!whole) {
      throw nb::buffer_error(
          absl::StrCat("its rows of packed ", bits,
                       "-bit elements are not whole bytes; view it as uint8")
              .c_str());
    }
    shape.back() /= in_byte;
    type.lanes *= in_byte;
  }

  AnyArray array;
  bool read_only;
  nb::dlpack::dtype type;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
};

View MakeView(const Array& source, std::string dtype) {
  const AnyArray& array = source.array;
  View view{.data = const_cast<void*>(array.data()),
            .dtype = std::move(dtype),
            .shape = source.shape,
            .strides = source.strides,
            .owner = MakeOwner(nb::find(source)),
            .read_only = source.read_only};
  if (IsOnCuda(array)) {
    view.location = {Location::Kind::kCuda, array.device_id()};
  } else if (!IsOnHost(array)) {
    RaiseIfError(absl::InvalidArgumentError(
        absl::StrCat("an array is on DLPack device type ", array.device_type(),
                     ", but a pool must be in host or CUDA memory")));
  }
  return view;
}

}  // namespace

bool IsOnHost(const AnyArray& array) {
  return array.device_type() == nb::device::cpu::value ||
         array.device_type() == nb::device::cuda_host::value;
}

void BindDlpack(nb::module_& module) {
  nb::class_<Array>(module, "Array")
      .def(nb::init<nb::handle>())
      .def_prop_ro("device_type",
                   [](const Array& self) { return self.array.device_type(); })
      .def_prop_ro("type", [](const Array& self) {
        return std::tuple(self.type.code, self.type.bits, self.type.lanes);
      });
  module.def("make_view", &MakeView);
  module.def("mark_copied", [](nb::handle capsule) {
    if (Versioned* header = HeaderOf(capsule)) header->flags |= kIsCopied;
  });
}

}  // namespace kvferry::python
