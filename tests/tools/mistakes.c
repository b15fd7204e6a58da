// Each case makes one mistake that `--check` reports, unless it is told to be fixed.
#include "two_ends.h"

static void change_source(void) {
  receive(&peer, part(peer.mr, 0, 256));
  post(&us, IBV_WR_SEND, part(us.mr, 0, 64), NULL, kSignaled);
  if (faulty) memset(us.data + 16, 1, 4);
  complete(&us);
  us.data[0] = 2;
  complete(&peer);
}

// The peer has the message, but only a later completion gives the buffer back.
static void change_unsignaled(void) {
  receive(&peer, part(peer.mr, 0, 256));
  receive(&peer, part(peer.mr, 256, 256));
  post(&us, IBV_WR_SEND, part(us.mr, 0, 64), NULL, faulty ? 0 : IBV_SEND_INLINE);
  complete(&peer);
  memset(us.data + 16, 1, 4);
  post(&us, IBV_WR_SEND, part(us.mr, 64, 64), NULL, kSignaled);
  complete(&us);
  complete(&peer);
}

static void change_receive(void) {
  receive(&us, part(us.mr, 0, 256));
  us.data[faulty ? 255 : 256] = 1;
  send_from(&peer);
  complete(&us);
}

static void change_read(void) {
  post(&us, IBV_WR_RDMA_READ, part(us.mr, 0, 64), peer.mr, kSignaled);
  us.data[faulty ? 0 : 64] = 1;
  complete(&us);
}

static void send_result_of(enum ibv_wr_opcode opcode, unsigned flags) {
  memcpy(peer.data, "the news", 8);
  receive(&peer, part(peer.mr, 256, 256));
  post(&us, opcode, part(us.mr, 0, 8), peer.mr, 0);
  post(&us, IBV_WR_SEND, part(us.mr, 0, 8), NULL, kSignaled | flags);
  complete(&us);
  complete(&peer);
  NEED(faulty || memcmp(peer.data + 256, "the news", 8) == 0);
}

static void forward_read(void) { send_result_of(IBV_WR_RDMA_READ, faulty ? 0 : IBV_SEND_FENCE); }
static void forward_atomic(void) { send_result_of(IBV_WR_ATOMIC_FETCH_AND_ADD, faulty ? 0 : IBV_SEND_FENCE); }
static void forward_inline(void) { send_result_of(IBV_WR_RDMA_READ, IBV_SEND_FENCE | (faulty ? IBV_SEND_INLINE : 0)); }

static void overwrite_what_is_read(void) {
  post(&us, IBV_WR_RDMA_READ, part(us.mr, 0, 64), peer.mr, 0);
  post(&us, IBV_WR_RDMA_WRITE, part(us.mr, 64, 8), peer.mr, kSignaled | (faulty ? 0 : IBV_SEND_FENCE));
  complete(&us);
  post(&us, IBV_WR_RDMA_READ, part(us.mr, 0, 64), peer.mr, kSignaled);
  complete(&us);
  post(&us, IBV_WR_RDMA_WRITE, part(us.mr, 64, 8), peer.mr, kSignaled);
  complete(&us);
}

// As after a timeout. The block is given out again before the READ completes.
static void free_read(void) {
  struct ibv_mr* mr = enroll(&us, malloc(500), 500, 0);
  post(&us, IBV_WR_RDMA_READ, part(mr, 0, 64), peer.mr, kSignaled);
  if (!faulty) complete(&us);
  free(mr->addr);
  void* volatile again = malloc(500);
  if (faulty) complete(&us);
  NEED(ibv_dereg_mr(mr) == 0);
  free(again);
}

static void free_receive(void) {
  struct ibv_mr* mr = enroll(&us, malloc(500), 500, 0);
  receive(&us, part(mr, 0, 256));
  if (faulty) free(mr->addr);
  send_from(&peer);
  complete(&us);
  if (!faulty) free(mr->addr);
  NEED(ibv_dereg_mr(mr) == 0);
}

static void post_freed(void) {
  struct ibv_mr* mr = enroll(&us, calloc(1, 500), 500, 0);
  if (faulty) free(mr->addr);
  post(&us, IBV_WR_RDMA_WRITE, part(mr, 0, 64), peer.mr, kSignaled);
  complete(&us);
  if (!faulty) free(mr->addr);
  NEED(ibv_dereg_mr(mr) == 0);
}

// The fixed one is a registration cache: it keeps the region, and uses it if the block comes back.
static void peer_writes_freed(void) {
  struct ibv_mr* mr = enroll(&us, malloc(500), 500, 0);
  free(mr->addr);
  void* volatile again = faulty ? NULL : malloc(500);
  if (faulty || again == mr->addr) {
    post(&peer, IBV_WR_RDMA_WRITE, part(peer.mr, 0, 64), mr, kSignaled);
    complete(&peer);
  }
  NEED(ibv_dereg_mr(mr) == 0);
  free(again);
}

static void peer_reads_unmapped(void) {
  struct ibv_mr* mr =
      enroll(&us, mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096, 0);
  if (faulty) munmap(mr->addr, 4096);
  post(&peer, IBV_WR_RDMA_READ, part(peer.mr, 0, 64), mr, kSignaled);
  NEED((next_status(&peer) != IBV_WC_SUCCESS) == faulty);
  if (!faulty) munmap(mr->addr, 4096);
  NEED(ibv_dereg_mr(mr) == 0);
}

// The requests have long been done, but their completions have not been polled.
static void fill_send_queue(void) {
  for (int i = 0; i < kDepth; i++)
    post(&us, is_way("ud") ? IBV_WR_SEND : IBV_WR_RDMA_WRITE, part(us.mr, 0, 8), peer.mr, i == 1 ? kSignaled : 0);
  usleep(5000);
  if (!faulty) complete(&us);
  NEED(try_post(&us, is_way("ud") ? IBV_WR_SEND : IBV_WR_RDMA_WRITE, part(us.mr, 0, 8), peer.mr, 0) ==
       (faulty ? ENOMEM : 0));
}

static void fill_receive_queue(void) {
  for (int i = 0; i < kDepth; i++) receive(&us, part(us.mr, 64 * i, 64));
  send_from(&peer);
  if (!faulty) complete(&us);
  NEED(try_receive(&us, part(us.mr, 512, 64)) == (faulty ? ENOMEM : 0));
}

static void fill_cq(void) {
  NEED(ibv_resize_cq(us.cq, 3) == 0 && us.cq->cqe == 3);
  for (int i = 0; i < (faulty ? 4 : 3); i++) post(&us, IBV_WR_RDMA_WRITE, part(us.mr, 0, 8), peer.mr, kSignaled);
  if (faulty) {
    struct ibv_async_event event;
    NEED(ibv_get_async_event(us.context, &event) == 0 && event.event_type == IBV_EVENT_CQ_ERR);
    ibv_ack_async_event(&event);
  }
  for (int i = 0; i < 3; i++) complete(&us);
}

static void bind_again(void) {
  struct ibv_mw* window = ibv_alloc_mw(us.pd, IBV_MW_TYPE_2);
  NEED(window != NULL);
  uint32_t key = window->rkey;
  for (int round = 0; round < 2; round++) {
    if (round == 0 || !faulty) key = ibv_inc_rkey(key);
    struct ibv_send_wr invalidate = {.wr_id = 7,
                                     .opcode = IBV_WR_LOCAL_INV,
                                     .send_flags = kSignaled,
                                     .invalidate_rkey = key},
                       *bad = NULL;
    struct ibv_send_wr bind = {.wr_id = 7,
                               .next = &invalidate,
                               .opcode = IBV_WR_BIND_MW,
                               .bind_mw = {window, key, {us.mr, (uintptr_t)us.data, 64, IBV_ACCESS_REMOTE_WRITE}}};
    NEED(ibv_post_send(us.qp, &bind, &bad) == 0);
    complete(&us);
  }
  NEED(ibv_dealloc_mw(window) == 0);
}

static void lkey_as_rkey(void) {
  struct ibv_mr told = *peer.mr;
  if (faulty) told.rkey = told.lkey;
  post(&us, IBV_WR_RDMA_WRITE, part(us.mr, 0, 64), &told, kSignaled);
  NEED(next_status(&us) == (faulty ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS));
}

static void rkey_as_lkey(void) {
  struct ibv_sge buffer = part(us.mr, 0, 64);
  if (faulty) buffer.lkey = us.mr->rkey;
  receive(&peer, part(peer.mr, 0, 256));
  post(&us, IBV_WR_SEND, buffer, NULL, kSignaled);
  NEED(next_status(&us) == (faulty ? IBV_WC_LOC_PROT_ERR : IBV_WC_SUCCESS));
}

// The child has its own copy of the parent's posted buffer, and its own device.
static void change_in_child(void) {
  receive(&us, part(us.mr, 0, 256));
  const pid_t child = fork();
  if (child == 0) {
    us.data[0] = 1;
    char* words[] = {"", "change_source", faulty ? "faulty" : "fixed"};
    exit(run_case(3, words, (struct program_case[]){{"change_source", change_source}, {NULL, NULL}}));
  }
  int status = 0;
  NEED(waitpid(child, &status, 0) == child && status == 0);
  send_from(&peer);
  complete(&us);
}

static void repeat(void) {
  for (volatile int i = 0; i < 10; i++) {
    memset(us.data, 0, kBytes);
    change_source();
  }
}

static void leak(void) {
  struct ibv_pd* pd = ibv_alloc_pd(us.context);
  if (!faulty) NEED(ibv_dealloc_pd(pd) == 0);
}

int main(int argc, char** argv) {
#define CASE(name) \
  { #name, name }
  static const struct program_case kCases[] = {CASE(change_source),
                                               CASE(change_unsignaled),
                                               CASE(change_receive),
                                               CASE(change_read),
                                               CASE(forward_read),
                                               CASE(forward_atomic),
                                               CASE(forward_inline),
                                               CASE(overwrite_what_is_read),
                                               CASE(change_in_child),
                                               CASE(free_read),
                                               CASE(free_receive),
                                               CASE(post_freed),
                                               CASE(peer_writes_freed),
                                               CASE(peer_reads_unmapped),
                                               CASE(fill_send_queue),
                                               CASE(fill_receive_queue),
                                               CASE(fill_cq),
                                               CASE(bind_again),
                                               CASE(lkey_as_rkey),
                                               CASE(rkey_as_lkey),
                                               CASE(repeat),
                                               CASE(leak),
                                               {NULL, NULL}};
  return run_case(argc, argv, kCases);
}
