// `kvferry inspect`: reads and checks a Hurray descriptor, stream or file.
#include "cli/inspect.h"

#include <sys/stat.h>

#include <cerrno>
#include <cstdio>
#include <memory>

#include "agent/base/status.h"
#include "agent/snapshot/saved.h"
#include "cli/command.h"
#include "hurray/stream.h"
#include "trial/text.h"

namespace kvferry::cli {
namespace {

struct Arguments {
  std::string path;
  std::string form;
  bool json = false;
  bool values = false;
};

constexpr size_t kMaxPipedBytes = 256 << 20;

// Maps a regular file, and reads a pipe. One that does not start as Hurray does
// is read only as far as its error needs.
absl::StatusOr<hurray::Buffer> ReadInput(const std::string& path) {
  struct stat info{};
  if (path != "-" &&
      (stat(path.c_str(), &info) != 0 || !S_ISFIFO(info.st_mode))) {
    return hurray::MapFile(path);
  }
  const std::unique_ptr<FILE, int (*)(FILE*)> in(
      path == "-" ? stdin : std::fopen(path.c_str(), "rb"), std::fclose);
  const auto bytes = std::make_shared<std::string>();
  char piece[1 << 16];
  while (in != nullptr && std::feof(in.get()) == 0 &&
         std::ferror(in.get()) == 0) {
    bytes->append(piece, std::fread(piece, 1, sizeof(piece), in.get()));
    if (bytes->size() > (1 << 20) && !bytes->starts_with("HRRY")) break;
    if (bytes->size() + sizeof(piece) > kMaxPipedBytes) {
      return Exhausted("a pipe may bring less than ", kMaxPipedBytes >> 20,
                       " MiB; save it to a file, and inspect that");
    }
  }
  if (in == nullptr || std::ferror(in.get()) != 0) {
    return absl::ErrnoToStatus(errno, "cannot read the input");
  }
  return hurray::Buffer{reinterpret_cast<std::byte*>(bytes->data()),
                        bytes->size(), bytes};
}

// A descriptor that needs no data is a whole stream too, and is read as one.
std::string Detect(const hurray::Buffer& input) {
  const std::string_view bytes = input.chars();
  const bool damaged_magic =
      !bytes.starts_with("HRRY\x01") && bytes.ends_with("HRRY");
  if (bytes.starts_with("HRRYF") || damaged_magic) return "file";
  const bool alone =
      hurray::Decode(bytes).ok() && !hurray::StreamReader(input).ReadAll().ok();
  return alone ? "descriptor" : "stream";
}

void AddRecords(absl::Span<const hurray::Record> records, Inspection& found) {
  for (const auto& [placement, tensor] : records) {
    found.tensors.push_back({placement, tensor.descriptor(), tensor});
  }
}

absl::StatusOr<Inspection> Inspect(const hurray::Buffer& input,
                                   std::string form) {
  if (form.empty() && input.size == 0) {
    return Invalid(
        "magic at offset 0: the input is empty; if it is a stream "
        "of no tensors, say --as stream");
  }
  Inspection found{form.empty() ? Detect(input) : std::move(form), input.size};
  if (found.form == "file") {
    KVFERRY_ASSIGN_OR_RETURN(const hurray::File file,
                             hurray::File::Parse(input));
    KVFERRY_RETURN_IF_ERROR(file.Verify());
    if (snapshot::IsSnapshot(file.metadata())) {
      KVFERRY_ASSIGN_OR_RETURN(const auto saved, snapshot::Saved::Parse(input));
      KVFERRY_RETURN_IF_ERROR(saved.CheckPages(/*threads=*/2));
    }
    found.header = file.header();
    found.metadata = file.metadata();
    AddRecords(file.records(), found);
  } else if (found.form == "stream") {
    KVFERRY_ASSIGN_OR_RETURN(const std::vector<hurray::Record> records,
                             hurray::StreamReader(input).ReadAll());
    AddRecords(records, found);
  } else {
    KVFERRY_ASSIGN_OR_RETURN(const hurray::Descriptor descriptor,
                             hurray::Decode(input.chars()));
    constexpr size_t kMinorVersionOffset = 5;
    found.tensors.push_back(
        {{.descriptor_length = static_cast<uint32_t>(input.size),
          .version_minor =
              static_cast<uint8_t>(input.data[kMinorVersionOffset])},
         descriptor});
  }
  return found;
}

// A few bytes of a sparse or broadcast tensor can claim any number of values.
absl::Status CheckValueCount(const Inspection& found) {
  const uint64_t limit = (uint64_t{1} << 24) + 128 * found.bytes;
  uint64_t left = limit;
  for (const auto& [placement, d, tensor] : found.tensors) {
    const auto* head = std::get_if<hurray::Composite>(&d.layout);
    if (!tensor || hurray::IsDynamic(d.shape) ||
        (head != nullptr && head->rule == hurray::CompositionRule::kGroup)) {
      continue;
    }
    if (tensor->size().value_or(UINT64_MAX) > left) {
      return Invalid("shape at offset ", placement.offset + 20,
                     ": --values prints at most ", limit,
                     " values for an input of this size; leave it out");
    }
    left -= *tensor->size();
  }
  return absl::OkStatus();
}

absl::Status Show(const Arguments& arguments, const std::string& form) {
  KVFERRY_ASSIGN_OR_RETURN(const hurray::Buffer input,
                           ReadInput(arguments.path));
  KVFERRY_ASSIGN_OR_RETURN(const Inspection found, Inspect(input, form));
  if (arguments.values) KVFERRY_RETURN_IF_ERROR(CheckValueCount(found));
  (arguments.json ? PrintAsJson : PrintAsTable)(found, arguments.values);
  return absl::OkStatus();
}

absl::StatusOr<int> Run(const Arguments& arguments) {
  std::string form;
  if (!arguments.form.empty()) {
    const std::vector<std::string> forms = {"descriptor", "stream", "file"};
    KVFERRY_ASSIGN_OR_RETURN(const size_t chosen,
                             trial::Choose("form", arguments.form, forms));
    form = forms[chosen];
  }
  const absl::Status status = Show(arguments, form);
  // The arguments were fine, so this is a failure and not a usage error.
  if (!status.ok()) return absl::DataLossError(status.message());
  return kSuccess;
}

Command InspectCommand() {
  const auto a = std::make_shared<Arguments>();
  return {
      .name = "inspect",
      .summary = "Check and show a Hurray descriptor, stream or file",
      .footer =
          R"(Invalid input exits with 1, and the error names the field and its offset.

Examples:
  kvferry inspect weights.hrry
  kvferry inspect --json --values tensors.stream)",
      .options = {{"FILE", "", "The input, or - for stdin", &a->path, true},
                  {"--json", "", "Print JSON", &a->json},
                  {"--values", "", "Print each tensor's values", &a->values},
                  {"--as", "FORM",
                   "descriptor, stream or file (detected by default)",
                   &a->form}},
      .run = [a] { return Run(*a); }};
}

const Subcommand kInspect(InspectCommand);

}  // namespace
}  // namespace kvferry::cli
