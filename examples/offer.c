/* Offers 40 tokens of keys, prints the ticket, and waits until they are pulled.
 *
 *   cc offer.c $(pkg-config --cflags --libs kvferry) -o offer */
#include <kvferry/c.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

enum { kPages = 4, kSlots = 16, kHeads = 2, kDim = 8 };

static float keys[kPages * kSlots * kHeads * kDim];
static kvferry_error error;

static void Check(int code) {
  if (code == KVFERRY_OK) return;
  fprintf(stderr, "kvferry: %s\n", error.message);
  exit(1);
}

int main(void) {
  for (size_t i = 0; i < sizeof keys / sizeof *keys; ++i) keys[i] = (float)i;

  kvferry_agent agent;
  Check(kvferry_agent_from_environment(&agent, &error));

  int64_t shape[] = {kPages, kSlots, kHeads, kDim};
  const DLTensor layer = {.data = keys,
                          .device = {kDLCPU, 0},
                          .ndim = 4,
                          .dtype = {kDLFloat, 32, 1},
                          .shape = shape};
  const kvferry_part part = {
      .size = sizeof part, .name = "key", .layers = &layer, .layer_count = 1};
  const kvferry_pool_options described = {.size = sizeof described,
                                          .model = "demo@1",
                                          .parts = &part,
                                          .part_count = 1};
  kvferry_pool pool;
  Check(kvferry_pool_register(agent, &described, &pool, &error));

  const int64_t pages[] = {2, 0, 3};
  const kvferry_offer_options request = {
      .size = sizeof request, .pages = pages, .page_count = 3, .tokens = 40};
  kvferry_offer offer;
  kvferry_text ticket;
  Check(kvferry_pool_offer(pool, &request, &offer, &error));
  Check(kvferry_offer_ticket(offer, &ticket, &error));
  printf("%s\n", ticket.text);
  fflush(stdout);

  /* An engine would add this descriptor to its own event loop. */
  struct pollfd finished = {.events = POLLIN};
  Check(kvferry_agent_finished_fd(agent, &finished.fd, &error));
  poll(&finished, 1, -1);
  int32_t end;
  Check(kvferry_offer_wait(offer, 0, &end, &error));

  Check(kvferry_offer_close(offer, &error));
  Check(kvferry_pool_close(pool, &error));
  Check(kvferry_agent_close(agent, &error));
  return end == KVFERRY_RELEASED ? 0 : 1;
}
