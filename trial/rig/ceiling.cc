#include "trial/rig/ceiling.h"

#include <algorithm>
#include <cstring>

#include "agent/base/status.h"
#include "trial/rig/buffer.h"
#include "trial/rig/gpu.h"

namespace kvferry::trial {

absl::StatusOr<Ceiling> Ceiling::Create(const Link& link, int64_t bytes,
                                        int64_t working_set) {
  Ceiling ceiling;
  ceiling.bytes_ = bytes;
  const int64_t size = std::max(bytes, working_set);
  ceiling.on_gpu_ = link.path().transport == "cuda-ipc";
  const auto allocate = ceiling.on_gpu_ ? AllocateOnGpu : AllocateFiller;
  KVFERRY_ASSIGN_OR_RETURN(ceiling.to_, allocate(size));
  if (link.path().networked()) {
    ceiling.sender_ = &link.prefill();
    KVFERRY_RETURN_IF_ERROR(ceiling.sender_->OpenStream(size));
  } else {
    KVFERRY_ASSIGN_OR_RETURN(ceiling.from_, allocate(size));
  }
  KVFERRY_RETURN_IF_ERROR(ceiling.Run().status());  // To warm up.
  return ceiling;
}

absl::StatusOr<double> Ceiling::Run() {
  if (at_ + bytes_ > to_.bytes.size()) at_ = 0;
  const int64_t at = std::exchange(at_, at_ + bytes_);
  const double start = Now();
  if (on_gpu_) {
    KVFERRY_RETURN_IF_ERROR(
        CopyWithGpu(&to_.bytes[at], &from_.bytes[at], bytes_));
  } else if (sender_ == nullptr) {
    std::memcpy(&to_.bytes[at], &from_.bytes[at], bytes_);
  } else {
    KVFERRY_RETURN_IF_ERROR(sender_->Stream(at, to_.bytes.subspan(at, bytes_)));
  }
  return Now() - start;
}

}  // namespace kvferry::trial
