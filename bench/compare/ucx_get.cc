// The baseline for a peer that cannot run: one ucp_get_nbx per piece, then a
// flush. A process has one endpoint, which Python drives through ctypes. Every
// function but LastError gives 0 for success.
#include <ucp/api/ucp.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <thread>

namespace {

// Gets that are posted before waiting, to bound UCX's memory for requests.
constexpr size_t kWindow = 4096;

ucp_context_h context;
ucp_worker_h worker;
ucp_mem_h memory;
ucp_ep_h endpoint;
ucp_rkey_h remote_key;
ucp_address_t* own_address;
void* own_key;
std::thread server;
std::atomic<bool> serving;
ucs_status_t last;

bool Failed(ucs_status_t status) {
  last = status;
  return status != UCS_OK;
}

// Yields when idle, in case the other side is waiting for this core.
void Progress() {
  if (ucp_worker_progress(worker) == 0) std::this_thread::yield();
}

ucs_status_t Flush() {
  const ucp_request_param_t none = {};
  void* request = ucp_ep_flush_nbx(endpoint, &none);
  if (!UCS_PTR_IS_PTR(request)) return UCS_PTR_STATUS(request);
  while (ucp_request_check_status(request) == UCS_INPROGRESS) {
    Progress();
  }
  const ucs_status_t status = ucp_request_check_status(request);
  ucp_request_free(request);
  return status;
}

}  // namespace

extern "C" {

struct Piece {
  void* local;
  uint64_t remote;
  uint64_t bytes;
};

const char* LastError() { return ucs_status_string(last); }

// Registers the memory at `*start`. If that is null, UCX allocates memory that
// the peer can map, and sets it.
int Open(void** start, size_t bytes) {
  const ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                                 .features = UCP_FEATURE_RMA};
  const ucp_worker_params_t defaults = {};
  const ucp_mem_map_params_t range = {
      .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                    UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                    UCP_MEM_MAP_PARAM_FIELD_FLAGS,
      .address = *start,
      .length = bytes,
      .flags = *start == nullptr ? unsigned{UCP_MEM_MAP_ALLOCATE} : 0};
  ucp_mem_attr_t mapped = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
  if (Failed(ucp_init(&features, nullptr, &context)) ||
      Failed(ucp_worker_create(context, &defaults, &worker)) ||
      Failed(ucp_mem_map(context, &range, &memory)) ||
      Failed(ucp_mem_query(memory, &mapped))) {
    return 1;
  }
  if (*start == nullptr) *start = mapped.address;
  return 0;
}

int WorkerAddress(void** start, size_t* bytes) {
  if (Failed(ucp_worker_get_address(worker, &own_address, bytes))) return 1;
  *start = own_address;
  return 0;
}

int RemoteKey(void** start, size_t* bytes) {
  if (Failed(ucp_rkey_pack(context, memory, &own_key, bytes))) return 1;
  *start = own_key;
  return 0;
}

// Answers the gets that UCX emulates, until Close.
int Serve() {
  serving = true;
  server = std::thread([] {
    while (serving) Progress();
  });
  return 0;
}

int Connect(const ucp_address_t* address, const void* key) {
  const ucp_ep_params_t peer = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                .address = address};
  return Failed(ucp_ep_create(worker, &peer, &endpoint)) ||
         Failed(ucp_ep_rkey_unpack(endpoint, key, &remote_key));
}

int Read(const Piece* pieces, size_t count) {
  const ucp_request_param_t none = {};
  size_t pending = 0;
  for (const Piece& piece : std::span(pieces, count)) {
    void* request = ucp_get_nbx(endpoint, piece.local, piece.bytes,
                                piece.remote, remote_key, &none);
    if (UCS_PTR_IS_ERR(request)) return Failed(UCS_PTR_STATUS(request));
    if (request == nullptr) continue;
    ucp_request_free(request);
    if (++pending % kWindow == 0 && Failed(Flush())) return 1;
  }
  return Failed(Flush());
}

int Close() {
  if (serving.exchange(false)) server.join();
  if (remote_key != nullptr) ucp_rkey_destroy(remote_key);
  remote_key = nullptr;
  ucp_rkey_buffer_release(own_key);
  ucp_worker_release_address(worker, own_address);
  ucp_worker_destroy(worker);
  const bool failed = Failed(ucp_mem_unmap(context, memory));
  ucp_cleanup(context);
  return failed;
}

}  // extern "C"
