/* kvferry's C interface. docs/c.md is the guide, and docs/api.md says what each
 * call means.
 *
 * - A function returns KVFERRY_OK or a code. If `error` is not null, it then
 *   also gets the message.
 * - Handles are numbers. One that is zero or closed gets an error. Any thread
 *   may use any handle.
 * - Each struct starts with its size, so that later versions can add fields.
 *   Write `{.size = sizeof options}`, which leaves all else at its default.
 * - Strings end with a zero, and null means empty. A call copies what it keeps,
 *   except for a pool's memory.
 * - Times are seconds. A negative timeout waits for ever. */
#ifndef KVFERRY_C_H_
#define KVFERRY_C_H_

/* NOLINTBEGIN(modernize-*,readability-identifier-naming): this is C. */
#include <stddef.h>
#include <stdint.h>

#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#else
#include "kvferry/dlpack/dlpack.h"
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* They have gRPC's numbers. */
enum {
  KVFERRY_OK = 0,
  KVFERRY_CANCELLED = 1,
  KVFERRY_INVALID_ARGUMENT = 3,
  KVFERRY_DEADLINE_EXCEEDED = 4,
  KVFERRY_NOT_FOUND = 5,
  KVFERRY_ALREADY_EXISTS = 6,
  KVFERRY_PERMISSION_DENIED = 7,
  KVFERRY_RESOURCE_EXHAUSTED = 8,
  KVFERRY_FAILED_PRECONDITION = 9,
  KVFERRY_ABORTED = 10,
  KVFERRY_UNIMPLEMENTED = 12,
  KVFERRY_INTERNAL = 13,
  KVFERRY_UNAVAILABLE = 14,
  KVFERRY_DATA_LOSS = 15,
  /* A wait has timed out. The work goes on, and its pages are still in use. */
  KVFERRY_PENDING = 100
};

typedef struct kvferry_error {
  int32_t code;
  char message[1020];
} kvferry_error;

/* A ticket, an issuer or an address. */
typedef struct kvferry_text {
  char text[512];
} kvferry_text;

typedef struct kvferry_agent {
  uint64_t id;
} kvferry_agent;
typedef struct kvferry_pool {
  uint64_t id;
} kvferry_pool;
typedef struct kvferry_offer {
  uint64_t id;
} kvferry_offer;
typedef struct kvferry_transfer {
  uint64_t id;
} kvferry_transfer;

const char* kvferry_version(void);

/* Agents */

/* A key of the settings file, such as "listen", "transports" or "tls.cert", or
 * "sidecar" or "sidecar_user". The value is written as in a variable. */
typedef struct kvferry_setting {
  const char* key;
  const char* value;
} kvferry_setting;

int kvferry_agent_create(const kvferry_setting* settings, size_t count,
                         kvferry_agent* agent, kvferry_error* error);
/* By KVFERRY_SIDECAR, or else by KVFERRY_CONFIG and the KVFERRY_* variables. */
int kvferry_agent_from_environment(kvferry_agent* agent, kvferry_error* error);
int kvferry_agent_address(kvferry_agent agent, kvferry_text* address,
                          kvferry_error* error);
int kvferry_agent_renew(kvferry_agent agent, const char* const* tickets,
                        size_t count, kvferry_error* error);
int kvferry_agent_release(kvferry_agent agent, const char* const* tickets,
                          size_t count, kvferry_error* error);
int kvferry_agent_lookup(kvferry_agent agent, const char* address,
                         const char* label, double timeout,
                         kvferry_text* issuer, kvferry_error* error);
/* Polls as readable while kvferry_agent_finished has something. It is the
 * agent's: do not read or close it. */
int kvferry_agent_finished_fd(kvferry_agent agent, int* fd,
                              kvferry_error* error);
/* Calls `each` on this thread with the id of every offer and transfer that has
 * ended, and has not been waited for or closed. No two have the same id. */
int kvferry_agent_finished(kvferry_agent agent,
                           void (*each)(void* context, uint64_t id),
                           void* context, kvferry_error* error);
int kvferry_agent_drain(kvferry_agent agent, double timeout,
                        kvferry_error* error);
/* Stops its pools too. Their handles must still be closed. */
int kvferry_agent_close(kvferry_agent agent, kvferry_error* error);

/* Pools */

typedef struct kvferry_part {
  size_t size;
  const char* name;
  /* Each has the axes [page, slot, head, dim] or [page, slot, head, dim / x,
   * x]. Its memory must last until kvferry_pool_close has returned. */
  const DLTensor* layers;
  size_t layer_count;
  const char* dtype; /* Reads them as this Hurray type of the same width. */
  /* The shard. With all of it zero, the part is the whole model's. */
  const int32_t* layer_numbers;
  int32_t first_head;
  int32_t total_heads;
  /* Layer by layer, one scale or one for each head. */
  const float* scales;
  size_t scales_per_layer;
} kvferry_part;

typedef struct kvferry_pool_options {
  size_t size;
  const char* model;
  const kvferry_part* parts;
  size_t part_count;
  int32_t rank;
  int32_t ranks; /* Required with a shard. */
  int32_t token_rank;
  int32_t token_ranks;
  int32_t token_block;
  int32_t read_only;
} kvferry_pool_options;

int kvferry_pool_register(kvferry_agent agent,
                          const kvferry_pool_options* options,
                          kvferry_pool* pool, kvferry_error* error);
int kvferry_pool_issuer(kvferry_pool pool, kvferry_text* issuer,
                        kvferry_error* error);
int kvferry_pool_publish(kvferry_pool pool, const char* label,
                         kvferry_error* error);
int kvferry_pool_release(kvferry_pool pool, const char* const* tickets,
                         size_t count, kvferry_error* error);
/* Returns once its memory is no longer used. */
int kvferry_pool_close(kvferry_pool pool, kvferry_error* error);

/* Zeroed memory that other processes on this host can map, as a sidecar must.
 */
int kvferry_allocate(size_t bytes, void** memory, kvferry_error* error);
int kvferry_free(void* memory, kvferry_error* error);

/* Offers */

typedef struct kvferry_offer_options {
  size_t size;
  const int64_t* pages;
  size_t page_count;
  int64_t tokens;
  int64_t first_token;
  double lease;
  const char* tag;
  const char* name;
  const char* label;
  /* Null means all. With ready_tokens, the offer grows. */
  const int32_t* ready_layers;
  const int64_t* ready_tokens;
  void* stream; /* A cudaStream_t. */
} kvferry_offer_options;

enum { KVFERRY_RELEASED = 0, KVFERRY_EXPIRED = 1, KVFERRY_REVOKED = 2 };

int kvferry_pool_offer(kvferry_pool pool, const kvferry_offer_options* options,
                       kvferry_offer* offer, kvferry_error* error);
int kvferry_offer_ticket(kvferry_offer offer, kvferry_text* ticket,
                         kvferry_error* error);
int kvferry_ticket(const char* issuer, const char* name, kvferry_text* ticket,
                   kvferry_error* error);
int kvferry_offer_mark_ready(kvferry_offer offer, int32_t layers, void* stream,
                             kvferry_error* error);
int kvferry_offer_extend(kvferry_offer offer, const int64_t* pages,
                         size_t page_count, int64_t ready_tokens, void* stream,
                         kvferry_error* error);
int kvferry_offer_progress(kvferry_offer offer, int32_t* claimed,
                           int32_t* delivered, kvferry_error* error);
/* After KVFERRY_OK its pages are free, and `end` says why, if it is not null.
 */
int kvferry_offer_wait(kvferry_offer offer, double timeout, int32_t* end,
                       kvferry_error* error);
int kvferry_offer_revoke(kvferry_offer offer, kvferry_error* error);
/* Revokes it if it still holds, and returns once its pages are free. */
int kvferry_offer_close(kvferry_offer offer, kvferry_error* error);

/* Pulls */

typedef struct kvferry_pull_options {
  size_t size;
  const char* const* tickets;
  size_t ticket_count;
  const int64_t* pages;
  size_t page_count;
  int64_t tokens; /* Zero means all that were offered. */
  int64_t first_token;
  int64_t skip_tokens;
  double timeout;
  const char* tag;
  const char* label;
  void* stream;
  int32_t lossy;
  int32_t verify;
  int32_t keep;
  int32_t reserved;
} kvferry_pull_options;

typedef struct kvferry_report {
  size_t size;
  char mode[16];
  char transport[16];
  int64_t bytes;
  int64_t tokens;
  double seconds;
} kvferry_report;

int kvferry_pool_pull(kvferry_pool pool, const kvferry_pull_options* options,
                      kvferry_transfer* transfer, kvferry_error* error);
/* Returns the pull's own result, or KVFERRY_PENDING. `report` may be null. */
int kvferry_transfer_wait(kvferry_transfer transfer, double timeout,
                          kvferry_report* report, kvferry_error* error);
int kvferry_transfer_wait_layer(kvferry_transfer transfer, int32_t layer,
                                double timeout, kvferry_error* error);
int kvferry_transfer_cancel(kvferry_transfer transfer, kvferry_error* error);
/* Cancels it if it is under way, and returns once it writes no more. */
int kvferry_transfer_close(kvferry_transfer transfer, kvferry_error* error);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming) */

#endif /* KVFERRY_C_H_ */
