// Each case counts on something that a NIC does not promise, unless it is told to be fixed. `--check` cannot see that,
// but makes it go wrong, or has another tool see it. The program then prints "went wrong".
#include "two_ends.h"

// On a busy machine a delay may pass unseen, so a faulty program goes on until it has met one.
static bool goes_on(int round, bool right) { return round <= 30 || (faulty && right && round <= 100000); }

static void expect(bool right) {
  if (!right) puts("went wrong");
}

static void read_before_poll(void) {
  memcpy(peer.data, "the news", 8);
  receive(&us, part(us.mr, 0, 256));
  send_from(&peer);
  post(&us, IBV_WR_RDMA_READ, part(us.mr, 256, 8), peer.mr, kSignaled);
  usleep(5000);
  if (!faulty) complete(&us), complete(&us);
  expect(memcmp(us.data, "the news", 8) == 0 || memcmp(us.data + 256, "the news", 8) == 0);
  if (faulty) complete(&us), complete(&us);
  NEED(memcmp(us.data, "the news", 8) == 0 && memcmp(us.data + 256, "the news", 8) == 0);
}

// A region that is deregistered has all that arrived, and gets nothing afterwards.
static void deregister_before_poll(void) {
  static char data[16];
  struct ibv_mr* mr = enroll(&us, data, sizeof data, 0);
  memcpy(peer.data, "the news", 8);
  receive(&us, part(mr, 0, 8));
  receive(&us, part(mr, 8, 8));
  send_from(&peer);
  NEED(ibv_dereg_mr(mr) == 0 && memcmp(data, "the news", 8) == 0);
  memset(data, 0, sizeof data);
  post(&peer, IBV_WR_SEND, part(peer.mr, 0, 8), NULL, kSignaled);
  complete(&us);
  NEED(next_status(&us) == IBV_WC_LOC_PROT_ERR && data[0] == 0 && data[8] == 0);
}

// Memory that would fault gives an access error, as it does without the checker.
static void forbid_access(void) {
  const int file = is_way("mapped") ? memfd_create("target", 0) : -1;
  NEED(file < 0 || ftruncate(file, 4096) == 0);
  struct ibv_mr* mr = enroll(
      &us, mmap(NULL, 4096, PROT_READ | PROT_WRITE, file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, file, 0), 4096,
      0);
  receive(&us, part(mr, 0, 8));
  NEED((file < 0 ? mprotect(mr->addr, 4096, PROT_NONE) : ftruncate(file, 0)) == 0);
  post(&peer, IBV_WR_SEND, part(peer.mr, 0, 8), NULL, kSignaled);
  NEED(next_status(&us) == IBV_WC_LOC_PROT_ERR && ibv_dereg_mr(mr) == 0);
}

static void watch_last_byte(unsigned access) {
  enum { kMessage = 5000 };
  static char source[kMessage], target[kMessage];
  struct ibv_mr *from = enroll(&peer, source, kMessage, 0), *to = enroll(&us, target, kMessage, access);
  NEED(ibv_query_qp_data_in_order(us.qp, IBV_WR_RDMA_WRITE, 0) == 0);
  bool right = true;
  for (int round = 1; goes_on(round, right) && (round <= 30 || !is_way("briefly")); round++) {
    memset(source, round, kMessage);
    if (!faulty) receive(&us, part(us.mr, 0, 0));
    post(&peer, faulty ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_WRITE_WITH_IMM, part(from, 0, kMessage), to, kSignaled);
    if (!faulty) complete(&us);
    while (((volatile char*)target)[kMessage - 1] != (char)round) sched_yield();
    right &= memcmp(source, target, kMessage) == 0;
    complete(&peer);
    NEED(memcmp(source, target, kMessage) == 0);
  }
  expect(right);
  NEED(ibv_dereg_mr(from) == 0 && ibv_dereg_mr(to) == 0);
}

static void poll_on_relaxed(void) { watch_last_byte(IBV_ACCESS_RELAXED_ORDERING); }
static void poll_on_ordinary(void) { watch_last_byte(0); }

// The data goes by one QP, and the news of it by another.
static void use_two_qps(void) {
  struct end ours = us, theirs = peer;
  ours.qp = make_qp(&us);
  theirs.qp = make_qp(&peer);
  connect_qp(&us, ours.qp, theirs.qp->qp_num);
  connect_qp(&peer, theirs.qp, ours.qp->qp_num);
  bool right = true;
  for (int round = 1; goes_on(round, right); round++) {
    us.data[0] = (char)round;
    receive(&peer, part(peer.mr, 256, 8));
    post(&ours, IBV_WR_RDMA_WRITE, part(us.mr, 0, 1), peer.mr, kSignaled);
    if (!faulty) complete(&us);
    post(&us, IBV_WR_SEND, part(us.mr, 8, 8), NULL, kSignaled);
    complete(&peer);
    right &= peer.data[0] == (char)round;
    for (int i = faulty ? 2 : 1; i != 0; i--) complete(&us);
  }
  expect(right);
  NEED(ibv_destroy_qp(ours.qp) == 0 && ibv_destroy_qp(theirs.qp) == 0);
}

static int drain(struct end* end) {
  struct ibv_wc wc;
  int count = 0;
  while (ibv_poll_cq(end->cq, 1, &wc) == 1) count++;
  return count;
}

// It polls until the CQ is empty, arms it, and sleeps.
static void sleep_after_arming(void) {
  for (int round = 1; goes_on(round, true); round++) {
    post(&us, IBV_WR_RDMA_WRITE, part(us.mr, 0, 8), peer.mr, kSignaled);
    while (drain(&us) == 0) {
      NEED(ibv_req_notify_cq(us.cq, 0) == 0);
      if (!faulty && drain(&us) != 0) break;
      struct pollfd channel = {us.channel->fd, POLLIN, 0};
      if (poll(&channel, 1, faulty ? 200 : -1) == 0) return expect(drain(&us) == 0);
      struct ibv_cq* cq = NULL;
      void* unused = NULL;
      NEED(ibv_get_cq_event(us.channel, &cq, &unused) == 0);
      ibv_ack_cq_events(cq, 1);
    }
  }
}

static void poll_after_reset(void) {
  receive(&us, part(us.mr, 0, 8));
  send_from(&peer);
  struct ibv_qp_attr to = {.qp_state = IBV_QPS_RESET};
  NEED(ibv_modify_qp(us.qp, &to, IBV_QP_STATE) == 0);
  if (!faulty) drain(&us);
  struct ibv_wc wc;
  expect(ibv_poll_cq(us.cq, 1, &wc) == 0 || wc.wr_id != 8);
}

// The rest are for other tools.

static void touch_receive(void) {
  receive(&us, part(us.mr, 0, 256));
  send_from(&peer);
  if (!faulty) complete(&us);
  printf("%d\n", *(volatile char*)us.data);  // too early
  if (faulty) complete(&us);
}

static void touch_source(void) {
  post(&us, IBV_WR_RDMA_WRITE, part(us.mr, 0, 64), peer.mr, kSignaled);
  if (!faulty) complete(&us);
  *(volatile char*)us.data = 0;  // too soon
  if (faulty) complete(&us);
}

static void use_bytes(bool by_write) {
  struct ibv_mr* mr = enroll(&us, malloc(256), 256, 0);
  if (!by_write) receive(&us, part(mr, 0, 256));
  post(&peer, by_write ? IBV_WR_RDMA_WRITE : IBV_WR_SEND, part(peer.mr, 0, 13), mr, kSignaled);
  complete(&peer);
  if (!by_write) complete(&us);
  volatile char* data = mr->addr;
  if (data[faulty ? 13 : 12] == 0) puts("zero");  // past the end
  NEED(ibv_dereg_mr(mr) == 0);
  free((void*)data);
}

static void use_received(void) { use_bytes(false); }
static void use_written(void) { use_bytes(true); }

static void* consume(void* unused) {
  if (faulty) return (void*)(intptr_t) * (volatile char*)us.data;
  poll_once(us.cq);
  us.data[0]++;
  return unused;
}

// The fixed one has nothing but the completion between one thread's write and the other's.
static void hand_over(void) {
  pthread_t thread;
  if (faulty) receive(&us, part(us.mr, 0, 256));
  NEED(pthread_create(&thread, NULL, consume, NULL) == 0);
  if (!faulty) us.data[0] = 1, receive(&us, part(us.mr, 0, 256));
  send_from(&peer);
  if (faulty) complete(&us);
  NEED(pthread_join(thread, NULL) == 0);
}

int main(int argc, char** argv) {
#define CASE(name) \
  { #name, name }
  static const struct program_case kCases[] = {CASE(read_before_poll),   CASE(deregister_before_poll),
                                               CASE(forbid_access),      CASE(poll_on_relaxed),
                                               CASE(poll_on_ordinary),   CASE(use_two_qps),
                                               CASE(sleep_after_arming), CASE(poll_after_reset),
                                               CASE(touch_receive),      CASE(touch_source),
                                               CASE(use_received),       CASE(use_written),
                                               CASE(hand_over),          {NULL, NULL}};
  return run_case(argc, argv, kCases);
}
