#include "agent/transport/ucx/build.h"

#include <dlfcn.h>
#include <ucp/api/ucp.h>

#include <cstdlib>
#include <filesystem>
#include <string_view>
#include <vector>

namespace kvferry::transport {

std::string UcxVersion() { return ucp_get_version_string(); }

std::string UcxLibrary() {
  Dl_info info = {};
  // The string lies in the library, where a function's address may be a stub's.
  return dladdr(ucp_get_version_string(), &info) != 0 ? info.dli_fname : "";
}

std::set<std::string> UcxModules() {
  constexpr std::string_view kPrefix = "libuct_";
  std::vector<std::filesystem::path> folders = {
      std::filesystem::path(UcxLibrary()).parent_path() / "ucx"};
  if (const char* more = std::getenv("UCX_MODULE_DIR")) {
    folders.emplace_back(more);
  }
  std::set<std::string> modules;
  for (const auto& folder : folders) {
    std::error_code error;
    for (std::filesystem::directory_iterator next(folder, error), end;
         next != end; next.increment(error)) {
      const std::string name = next->path().filename().string();
      const size_t suffix = name.find('.');
      if (name.starts_with(kPrefix) && suffix != std::string::npos) {
        modules.insert(name.substr(kPrefix.size(), suffix - kPrefix.size()));
      }
    }
  }
  return modules;
}

}  // namespace kvferry::transport
