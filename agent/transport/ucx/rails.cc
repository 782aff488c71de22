#include "agent/transport/ucx/rails.h"

#include <ucp/api/ucp.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "agent/base/status.h"

namespace kvferry::transport {
namespace {

// The bit for a word that starts with "md[N]", or else zero.
uint64_t DomainBit(absl::string_view word) {
  unsigned index = 0;
  const bool valid = absl::ConsumePrefix(&word, "md[") &&
                     absl::SimpleAtoi(word.substr(0, word.find(']')), &index);
  return valid && index < 64 ? uint64_t{1} << index : 0;
}

}  // namespace

absl::StatusOr<Rails> Rails::Of(ucp_ep* endpoint) {
  char* text = nullptr;
  size_t size = 0;
  FILE* stream = open_memstream(&text, &size);
  if (stream == nullptr) return Exhausted("cannot list lanes: ", LastError());
  ucp_ep_print_info(endpoint, stream);
  std::fclose(stream);
  auto lanes = Parse({text, size});
  std::free(text);
  return lanes;
}

absl::StatusOr<Rails> Rails::Parse(std::string_view printed) {
  Rails lanes;
  for (const absl::string_view line : absl::StrSplit(ForAbsl(printed), '\n')) {
    // # lane[0]:  2:rc_mlx5/mlx5_0:1.0 md[1] -> md[1]/ib/sysdev[0] rma_bw#0 am
    const std::vector<absl::string_view> words =
        absl::StrSplit(line, absl::ByAnyChar("# >"), absl::SkipEmpty());
    // Old versions have a line such as "get[0]: 0..<zcopy>..(inf)" instead of
    // the lane's role.
    lanes.reads |= !words.empty() && absl::StartsWith(words[0], "get[");
    if (words.empty() || !absl::StartsWith(words[0], "lane[")) continue;
    if (words.size() < 5) return Unavailable("UCX has a lane of unknown form");
    absl::string_view name = words[1].substr(words[1].find(':') + 1);
    name = name.substr(0, name.rfind('.'));
    lanes.names += Cat(lanes.names.empty() ? "" : " ", name);
    if (absl::StartsWith(name, "ud_")) continue;  // For setting up the others.
    const uint64_t local = DomainBit(words[2]);
    const uint64_t remote = DomainBit(words[4]);
    if (!absl::StartsWith(name, "rc_") || local == 0 || remote == 0) {
      return Unavailable("UCX chose ", name, ", which is not a verbs lane");
    }
    lanes.local_domains |= local;
    lanes.remote_domains |= remote;
    lanes.reads |= absl::StrContains(line, " rma_bw#");
  }
  if (lanes.local_domains == 0) {
    return Unavailable("UCX chose no reliable connection");
  }
  return lanes;
}

}  // namespace kvferry::transport
