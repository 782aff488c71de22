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
#include "agent/plan/table.h"
#include "hurray/element_type.h"
#include "kvferry/memory.h"
#include "kvferry/view.h"
#include "python/binding/dlpack.h"
#include "python/binding/interpreter.h"

namespace kvferry::python {
namespace {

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
    const Py_ssize_t entries = PyObject_Length(pages.ptr());
    PyErr_Clear();  // One too long to count gives -1.
    RaiseIfError(plan::CheckTableLength(entries));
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
  RaiseIfError(plan::CheckTableLength(array.shape(0)));
  std::vector<int64_t> table(array.shape(0));
  if (!table.empty() &&
      !CopyEntries<int64_t, int32_t, int16_t, int8_t, uint64_t, uint32_t,
                   uint16_t, uint8_t>(array, table)) {
    throw nb::type_error("pages must hold integers, not floats or bools");
  }
  return table;
}

void BindArrays(nb::module_& module) {
  nb::class_<View>(module, "View")
      .def_ro("dtype", &View::dtype)
      .def_ro("shape", &View::shape)
      .def_prop_ro("device_kind",
                   [](const View& self) {
                     return self.location.kind == Location::Kind::kCuda ? "cuda"
                                                                        : "cpu";
                   })
      .def("as_bytes", [](View self) {
        self.dtype = "uint8";
        return self;
      });

  using ShardFields = std::tuple<std::vector<int>, int, int, int, int, int>;
  nb::class_<Part>(module, "Part")
      .def_ro("name", &Part::name)
      .def_ro("scales", &Part::scales)
      .def_prop_ro("views", [](const Part& self) { return self.layers; })
      .def_prop_ro("shard", [](const Part& self) {
        const Shard& shard = self.shard;
        return ShardFields(shard.layers, shard.first_head, shard.total_heads,
                           shard.token_rank, shard.token_ranks,
                           shard.token_block);
      });
  module.def("make_part", [](std::string name, std::vector<View> views,
                             const ShardFields& shard,
                             std::vector<std::vector<float>> scales) {
    return Part{std::move(name), std::move(views),
                std::make_from_tuple<Shard>(shard), std::move(scales)};
  });

  module.def("allocate", &AllocateBuffer);
  module.def("element_type", &FindElementType);
}

}  // namespace kvferry::python
