#include "agent/device/range.h"

#ifdef KVFERRY_NVTX
#include <nvtx3/nvToolsExt.h>
#endif

namespace kvferry::device {

std::function<void()> StartRange([[maybe_unused]] const std::string& name) {
#ifdef KVFERRY_NVTX
  if (const nvtxRangeId_t range = nvtxRangeStartA(name.c_str()); range != 0)
    return [range] { nvtxRangeEnd(range); };
#endif
  return nullptr;
}

}  // namespace kvferry::device
