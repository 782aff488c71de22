// Streams and files for kvferry.hurray.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "hurray/file.h"
#include "hurray/stream.h"
#include "python/binding/interpreter.h"
#include "python/binding/tensors.h"

namespace kvferry::python {
namespace {

using hurray::MetadataItem;
using hurray::MetadataType;
using Named = std::vector<std::pair<std::string, hurray::Tensor>>;

std::string Raw(nb::handle bytes) {
  const auto value = nb::cast<nb::bytes>(bytes);
  return {value.c_str(), value.size()};
}

// Strings come as UTF-8 bytes, and the package has chosen the type.
MetadataItem ToItem(MetadataType type, nb::handle value) {
  switch (type) {
    case MetadataType::kString:
      return Raw(value);
    case MetadataType::kInt64:
      return nb::cast<int64_t>(value);
    case MetadataType::kUint64:
      return nb::cast<uint64_t>(value);
    case MetadataType::kFloat64:
      return nb::cast<double>(value);
    case MetadataType::kBool:
      return nb::cast<bool>(value);
    default:
      return hurray::Bytes{Raw(value)};
  }
}

// Each entry is a key, a type's tag, and a value or a list of them.
hurray::Metadata ToMetadata(const nb::list& entries) {
  hurray::Metadata metadata;
  for (nb::handle entry : entries) {
    const MetadataType type{nb::cast<uint8_t>(entry[1])};
    const nb::object value = entry[2];
    if (!nb::isinstance<nb::list>(value)) {
      metadata.push_back({Raw(entry[0]), ToItem(type, value)});
      continue;
    }
    hurray::MetadataArray array{type};
    for (nb::handle item : value) array.items.push_back(ToItem(type, item));
    metadata.push_back({Raw(entry[0]), std::move(array)});
  }
  return metadata;
}

struct AsObject {
  nb::object operator()(const hurray::Bytes& bytes) const {
    return nb::bytes(bytes.data.data(), bytes.data.size());
  }
  nb::object operator()(const MetadataItem& item) const {
    return std::visit(*this, item);
  }
  nb::object operator()(const hurray::MetadataArray& array) const {
    nb::list items;
    for (const MetadataItem& item : array.items) items.append((*this)(item));
    return items;
  }
  template <typename T>
  nb::object operator()(const T& value) const {
    return nb::cast(value);
  }
};

// Calls a file's readinto or write, which may use the bytes only meanwhile, and
// gives its count. An exception is left pending, for CheckHurray.
absl::StatusOr<size_t> Lend(nb::handle method, const void* bytes, size_t size,
                            int access) {
  const nb::object memory = nb::steal(PyMemoryView_FromMemory(
      static_cast<char*>(const_cast<void*>(bytes)), size, access));
  if (!memory.is_valid()) return absl::CancelledError();
  const nb::object result =
      nb::steal(PyObject_CallOneArg(method.ptr(), memory.ptr()));
  {
    // A traceback, or a careless file, may still hold the view.
    const nb::error_scope pending;
    static PyObject* const release = PyUnicode_InternFromString("release");
    Py_XDECREF(PyObject_CallMethodNoArgs(memory.ptr(), release));
  }
  size_t count = 0;
  if (result.is_valid() && nb::try_cast(result, count) && count <= size)
    return count;
  return absl::FailedPreconditionError(
      "a stream needs a blocking binary file that says how many bytes it "
      "moved");
}

absl::Status WriteAll(nb::handle write, std::string_view bytes) {
  while (!bytes.empty()) {
    const auto count = Lend(write, bytes.data(), bytes.size(), PyBUF_READ);
    if (!count.ok()) return count.status();
    if (*count == 0)
      return absl::FailedPreconditionError("the file takes no more");
    bytes.remove_prefix(*count);
  }
  return absl::OkStatus();
}

// Small pieces go together, since each write may be a system call.
void WriteTensor(const hurray::Tensor& tensor, nb::handle write) {
  char gathered[16 << 10];
  size_t size = 0;
  const auto flush = [&] {
    return WriteAll(write, {gathered, std::exchange(size, 0)});
  };
  CheckHurray(hurray::WriteToStream(tensor, [&](std::string_view bytes) {
    if (size + bytes.size() <= sizeof(gathered)) {
      size += bytes.copy(gathered + size, bytes.size());
      return absl::OkStatus();
    }
    const absl::Status status = flush();
    return status.ok() ? WriteAll(write, bytes) : status;
  }));
  CheckHurray(flush());
}

// Copies out of the bytes, so that the tensors are aligned.
hurray::StreamReader::Source SourceOf(hurray::Buffer rest) {
  return [rest = std::move(rest)](absl::Span<std::byte> out) mutable {
    const size_t count =
        rest.chars().copy(reinterpret_cast<char*>(out.data()), out.size());
    rest.data += count;
    rest.size -= count;
    return count;
  };
}

void BindFiles(nb::module_& module) {
  using Self = const hurray::File&;
  nb::class_<hurray::File>(module, "TensorFile")
      .def("names",
           [](Self self) {
             std::vector<std::string> names;
             for (const auto& [placement, tensor] : self.records()) {
               if (placement.depth == 0) names.push_back(placement.name);
             }
             return names;
           })
      .def("get",
           [](Self self, const std::vector<std::string>& names) {
             std::vector<hurray::Tensor> tensors;
             CheckHurray(Blocking([&] {
               for (const std::string& name : names) {
                 const auto tensor = self.Get(name);
                 if (!tensor.ok()) return tensor.status();
                 tensors.push_back(*tensor);
               }
               return absl::OkStatus();
             }));
             return tensors;
           })
      .def("metadata", [](Self self) {
        nb::dict entries;
        for (const auto& [key, value] : self.metadata()) {
          entries[nb::cast(key)] = std::visit(AsObject(), value);
        }
        return entries;
      });
  module.def("open_tensor_file", [](nb::handle path) {
    const std::string name = Raw(path);
    return HurrayValue(Blocking([&] { return hurray::File::Open(name); }));
  });
  module.def("save_tensors", [](nb::handle path, const Named& named,
                                const nb::list& entries, bool durable) {
    const std::string name = Raw(path);
    const hurray::Metadata metadata = ToMetadata(entries);
    std::vector<hurray::NamedTensor> tensors;
    tensors.reserve(named.size());
    for (const auto& [key, tensor] : named) tensors.push_back({key, tensor});
    CheckHurray(Blocking([&] {
      return hurray::Save(name, tensors, metadata, {.durable = durable});
    }));
  });
}

void BindStreams(nb::module_& module) {
  using hurray::StreamReader;
  nb::class_<StreamReader>(module, "TensorReader")
      .def_static("of_bytes",
                  [](nb::handle bytes) {
                    return StreamReader(SourceOf(ToBuffer(bytes)));
                  })
      .def_static("of_file",
                  [](const nb::object& read_into) {
                    return StreamReader([read_into](absl::Span<std::byte> out) {
                      return Lend(read_into, out.data(), out.size(),
                                  PyBUF_WRITE);
                    });
                  })
      .def("next", [](StreamReader& self) { return HurrayValue(self.Next()); });
  module.def("write_tensor", &WriteTensor);
}

}  // namespace

void BindTensorFiles(nb::module_& module) {
  BindFiles(module);
  BindStreams(module);
}

}  // namespace kvferry::python
