#include "python/binding/arrays.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cstring>
#include <string>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "hurray/element_type.h"
#include "kvferry/memory.h"
#include "kvferry/view.h"
#include "python/binding/interpreter.h"

namespace kvferry::python {
namespace {

using AnyArray = nb::ndarray<nb::ro>;
// DLPack's code, bits and lanes.
using DlpackType = std::tuple<uint8_t, uint8_t, uint16_t>;

bool IsOnHost(const AnyArray& array) {
  return array.device_type() == nb::device::cpu::value ||
         array.device_type() == nb::device::cuda_host::value;
}

bool IsOnCuda(const AnyArray& array) {
  return array.device_type() == nb::device::cuda::value ||
         array.device_type() == nb::device::cuda_managed::value;
}

void RaiseInvalid(const std::string& message) {
  RaiseIfError(absl::InvalidArgumentError(message));
}

int64_t PageNumber(nb::handle entry, size_t index) {
  if (PyBool_Check(entry.ptr()) || PyIndex_Check(entry.ptr()) == 0) {
    throw nb::type_error(absl::StrCat("pages[", index,
                                      "] must be an integer, not ",
                                      Py_TYPE(entry.ptr())->tp_name)
                             .c_str());
  }
  int overflow = 0;
  const int64_t page = PyLong_AsLongLongAndOverflow(entry.ptr(), &overflow);
  if (overflow != 0) {
    RaiseInvalid(absl::StrCat("pages[", index, "] is outside the pool"));
  }
  if (page == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return page;
}

std::vector<int64_t> TableFromSequence(PyObject* pages) {
  std::vector<int64_t> table;
  table.reserve(PySequence_Fast_GET_SIZE(pages));
  // An entry's __index__ can change the list, so its size is read each time.
  for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(pages); ++i) {
    const nb::object entry = nb::borrow(PySequence_Fast_GET_ITEM(pages, i));
    table.push_back(PageNumber(entry, i));
  }
  return table;
}

// Fills `table` if the array's elements are of one of these types.
template <typename T, typename... Others>
bool CopyEntries(const AnyArray& array, std::vector<int64_t>& table) {
  if (array.dtype() != nb::dtype<T>()) {
    if constexpr (sizeof...(Others) == 0) {
      return false;
    } else {
      return CopyEntries<Others...>(array, table);
    }
  }
  const auto* bytes = static_cast<const std::byte*>(array.data());
  const int64_t step = array.stride(0) * int64_t{sizeof(T)};
  for (int64_t i = 0; i < std::ssize(table); ++i) {
    T entry;
    std::memcpy(&entry, bytes + i * step, sizeof(T));
    table[i] = int64_t{0} + entry;
  }
  return true;
}

// A DLPack capsule, consumed. Its producer keeps the memory until this goes.
struct Array {
  explicit Array(nb::handle capsule) {
    nb::ndarray<> writable;
    read_only = !nb::try_cast(capsule, writable, /*convert=*/false);
    array = read_only ? nb::cast<AnyArray>(capsule, /*convert=*/false)
                      : AnyArray(writable);
  }

  AnyArray array;
  bool read_only;
};

View MakeView(const Array& source, std::string dtype) {
  const AnyArray& array = source.array;
  View view{.data = const_cast<void*>(array.data()),
            .dtype = std::move(dtype),
            .shape = {array.shape_ptr(), array.shape_ptr() + array.ndim()},
            .strides = {array.stride_ptr(), array.stride_ptr() + array.ndim()},
            .owner = MakeOwner(nb::find(source)),
            .read_only = source.read_only};
  if (IsOnCuda(array)) {
    view.location = {Location::Kind::kCuda, array.device_id()};
  } else if (!IsOnHost(array)) {
    RaiseInvalid(absl::StrCat("an array is on DLPack device type ",
                              array.device_type(),
                              ", but a pool must be in host or CUDA memory"));
  }
  return view;
}

nb::ndarray<nb::memview, uint8_t> AllocateBuffer(size_t bytes) {
  Memory memory = ValueOrRaise([&] {
    const WithoutGil unlocked;
    return Allocate(bytes);
  }());
  return {memory.bytes.data(), {bytes}, KeepAlive(std::move(memory.owner))};
}

std::tuple<std::string, int> FindElementType(const std::string& name) {
  const auto type = ValueOrRaise(hurray::ElementTypeFromName(name));
  return {std::string(hurray::Name(type)), hurray::BitWidth(type)};
}

}  // namespace

std::vector<int64_t> BlockTable(nb::handle pages) {
  if (PyList_Check(pages.ptr()) || PyTuple_Check(pages.ptr())) {
    return TableFromSequence(pages.ptr());
  }
  if (PyRange_Check(pages.ptr())) {
    return TableFromSequence(nb::list(pages).ptr());
  }
  AnyArray array;
  if (PyBytes_Check(pages.ptr()) ||
      !nb::try_cast(pages, array, /*convert=*/false) || !array.is_valid()) {
    throw nb::type_error(
        absl::StrCat("pages must be a list or an array of integers, not ",
                     Py_TYPE(pages.ptr())->tp_name)
            .c_str());
  }
  if (!IsOnHost(array)) {
    RaiseInvalid("pages must be in host memory: pass pages.cpu()");
  }
  if (array.ndim() != 1) {
    RaiseInvalid(absl::StrCat("pages must have one axis, not ", array.ndim()));
  }
  std::vector<int64_t> table(array.shape(0));
  if (!table.empty() &&
      !CopyEntries<int64_t, int32_t, int16_t, int8_t, uint64_t, uint32_t,
                   uint16_t, uint8_t>(array, table)) {
    throw nb::type_error("pages must hold integers, not floats or bools");
  }
  return table;
}

void BindArrays(nb::module_& module) {
  nb::class_<Array>(module, "Array")
      .def(nb::init<nb::handle>())
      .def_prop_ro("type", [](const Array& self) {
        const nb::dlpack::dtype type = self.array.dtype();
        return DlpackType(type.code, type.bits, type.lanes);
      });

  nb::class_<View>(module, "View")
      .def_ro("dtype", &View::dtype)
      .def_ro("shape", &View::shape)
      .def("as_bytes", [](View self) {
        self.dtype = "uint8";
        return self;
      });
  module.def("make_view", &MakeView);

  nb::class_<Part>(module, "Part")
      .def_ro("name", &Part::name)
      .def_ro("scales", &Part::scales)
      .def_prop_ro("views", [](const Part& self) { return self.layers; })
      .def_prop_ro("shard", [](const Part& self) {
        const auto& [layers, first_head, total_heads] = self.shard;
        return std::tuple(layers, first_head, total_heads);
      });
  module.def("make_part",
             [](std::string name, std::vector<View> views,
                std::vector<int> layers, int first_head, int total_heads,
                std::vector<std::vector<float>> scales) {
               return Part{std::move(name), std::move(views),
                           Shard{std::move(layers), first_head, total_heads},
                           std::move(scales)};
             });

  module.def("allocate", &AllocateBuffer);
  module.def("element_type", &FindElementType);
}

}  // namespace kvferry::python
