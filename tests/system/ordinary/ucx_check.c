// Two UCX workers exchange buffers that come from jemalloc and go back to it, while the registration cache holds them.
// Every message is checked, and so are the zeroes of every calloc.
#include <jemalloc/jemalloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucp/api/ucp.h>

#define NEED(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))

enum { kRounds = 200 };
static ucp_worker_h workers[2];

static void finish(ucs_status_ptr_t request) {
  NEED(!UCS_PTR_IS_ERR(request));
  if (request == NULL) return;
  while (ucp_request_check_status(request) == UCS_INPROGRESS) {
    ucp_worker_progress(workers[0]);
    ucp_worker_progress(workers[1]);
  }
  NEED(ucp_request_check_status(request) == UCS_OK);
  ucp_request_free(request);
}

static ucp_ep_h connect_workers(void) {
  const ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
  for (int i = 0; i < 2; i++) {
    ucp_context_h context = NULL;
    NEED(ucp_init(&features, NULL, &context) == UCS_OK);
    NEED(ucp_worker_create(context, &(ucp_worker_params_t){0}, &workers[i]) == UCS_OK);
  }
  ucp_address_t* address = NULL;
  size_t length = 0;
  NEED(ucp_worker_get_address(workers[1], &address, &length) == UCS_OK);
  const ucp_ep_params_t remote = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address};
  ucp_ep_h endpoint = NULL;
  NEED(ucp_ep_create(workers[0], &remote, &endpoint) == UCS_OK);
  return endpoint;
}

static unsigned* zeroed(size_t count) {
  unsigned* numbers = calloc(count, sizeof *numbers);
  NEED(numbers != NULL);
  for (size_t i = 0; i < count; i++) NEED(numbers[i] == 0);
  return numbers;
}

int main(void) {
  ucp_ep_h endpoint = connect_workers();
  const ucp_request_param_t plain = {0};
  size_t total = 0;
  for (unsigned round = 1; round <= kRounds; round++) {
    const size_t count = 5000 + round % 7 * 30011, bytes = count * sizeof(unsigned);
    unsigned *out = zeroed(count), *in = zeroed(count);
    // The second message finds both buffers in the cache.
    for (unsigned salt = 2 * round; salt < 2 * round + 2; salt++, total += bytes) {
      for (size_t i = 0; i < count; i++) out[i] = salt * 1000003 + i;
      ucs_status_ptr_t receive = ucp_tag_recv_nbx(workers[1], in, bytes, salt, ~0UL, &plain);
      finish(ucp_tag_send_nbx(endpoint, out, bytes, salt, &plain));
      finish(receive);
      for (size_t i = 0; i < count; i++) NEED(in[i] == (unsigned)(salt * 1000003 + i));
    }
    free(out);
    free(in);
    NEED(mallctl("thread.tcache.flush", NULL, NULL, NULL, 0) == 0);
  }
  printf("right about %zu bytes\n", total);
  return 0;
}
