// Cases for fault rules, the sweep and `--like`. They print what they saw.
#define _GNU_SOURCE
#include <fcntl.h>

#include "two_ends.h"

static const char* state_of(struct ibv_qp* qp) {
  struct ibv_qp_attr attributes;
  struct ibv_qp_init_attr made;
  NEED(ibv_query_qp(qp, &attributes, IBV_QP_STATE, &made) == 0);
  return attributes.qp_state == IBV_QPS_RTS ? "RTS" : attributes.qp_state == IBV_QPS_SQE ? "SQE" : "ERR";
}

static void print_events(struct end* end) {
  NEED(fcntl(end->context->async_fd, F_SETFL, O_NONBLOCK) == 0);
  for (struct ibv_async_event event; ibv_get_async_event(end->context, &event) == 0; ibv_ack_async_event(&event))
    printf("%s: %s\n", end == &us ? "us" : "peer", ibv_event_type_str(event.event_type));
}

static void print_outcome(void) {
  printf("| %s", state_of(us.qp));
  printf(" %s\n", state_of(peer.qp));
  print_events(&us);
  print_events(&peer);
}

static void roce_fault(const char* arguments) {
  char command[256];
  snprintf(command, sizeof command, "roce fault %s", arguments);
  fflush(stdout);
  NEED(system(command) == 0);
}

static bool stays_empty(struct end* end) {
  struct ibv_wc wc;
  usleep(50000);
  return ibv_poll_cq(end->cq, 1, &wc) == 0;
}

// Four WRITEs, each a byte longer than the last. It prints their statuses, and how many bytes landed.
static void writes(void) {
  memset(us.data, 1, 4);
  for (uint32_t bytes = 1; bytes <= 4; bytes++) post(&us, IBV_WR_RDMA_WRITE, part(us.mr, 0, bytes), peer.mr, kSignaled);
  for (int i = 0; i < 4; i++) printf("%d ", next_status(&us));
  printf("landed %zu ", strlen(peer.data));
  print_outcome();
}

// Two SENDs. It prints the statuses of the sends, and with `faulty` those of the receives.
static void sends(void) {
  for (int i = 0; i < 2; i++) receive(&peer, part(peer.mr, 0, 512));
  for (int i = 0; i < 2; i++) post(&us, IBV_WR_SEND, part(us.mr, 0, 8), NULL, kSignaled);
  for (int i = 0; i < 2; i++) printf("%d ", next_status(&us));
  for (int i = 0; faulty && i < 2; i++) printf("%d ", next_status(&peer));
  print_outcome();
}

static void registrations(void) {
  for (int i = 0; i < 40; i++) {
    struct ibv_mr* mr = ibv_reg_mr(i % 2 == 0 ? us.pd : peer.pd, us.data, 8, 0);
    putchar(mr != NULL ? '.' : 'x');
    if (mr != NULL) NEED(ibv_dereg_mr(mr) == 0);
  }
  putchar('\n');
}

// The peer lends a buffer, gives up waiting for the WRITE, and uses the buffer again. Only the fixed one revokes first.
static void late_write(void) {
  struct ibv_mw* window = ibv_alloc_mw(peer.pd, IBV_MW_TYPE_2);
  NEED(window != NULL);
  struct ibv_mr lent = *peer.mr;
  lent.rkey = ibv_inc_rkey(window->rkey);
  struct ibv_send_wr wr = {.wr_id = 7,
                           .opcode = IBV_WR_BIND_MW,
                           .send_flags = kSignaled,
                           .bind_mw = {window,
                                       lent.rkey,
                                       {peer.mr, (uintptr_t)peer.data, 64, IBV_ACCESS_REMOTE_WRITE}}},
                     *bad = NULL;
  NEED(ibv_post_send(peer.qp, &wr, &bad) == 0);
  complete(&peer);
  strcpy(us.data, "the late answer");
  post(&us, IBV_WR_RDMA_WRITE, part(us.mr, 0, 16), &lent, kSignaled);
  NEED(stays_empty(&us) && peer.data[0] == 0);
  if (!faulty) {
    wr = (struct ibv_send_wr){
        .wr_id = 7, .opcode = IBV_WR_LOCAL_INV, .send_flags = kSignaled, .invalidate_rkey = lent.rkey};
    NEED(ibv_post_send(peer.qp, &wr, &bad) == 0);
    complete(&peer);
  }
  strcpy(peer.data, "the next request");
  roce_fault("release");
  printf("status %d: ", next_status(&us));
  puts(peer.data);
  NEED(ibv_dealloc_mw(window) == 0);
}

static void held_until_error(void) {
  post(&us, IBV_WR_RDMA_WRITE, part(us.mr, 0, 8), peer.mr, kSignaled);
  NEED(stays_empty(&us));
  NEED(ibv_modify_qp(us.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE) == 0);
  printf("%d ", next_status(&us));
  print_outcome();
}

static void add_while_running(void) {
  char arguments[128];
  snprintf(arguments, sizeof arguments, "add request=write,qp=%u,nth=2,hold call=ibv_alloc_pd,errno=EPERM",
           us.qp->qp_num);
  roce_fault(arguments);
  NEED(ibv_alloc_pd(us.pd->context) == NULL && errno == EPERM);
  for (int i = 0; i < 3; i++) post(&peer, IBV_WR_RDMA_WRITE, part(peer.mr, 0, 8), us.mr, kSignaled), complete(&peer);
  for (int i = 0; i < 3; i++) post(&us, IBV_WR_RDMA_WRITE, part(us.mr, 0, 8), peer.mr, kSignaled);
  complete(&us);
  NEED(stays_empty(&us));
  roce_fault("clear 2");
  NEED(ibv_dealloc_pd(ibv_alloc_pd(us.context)) == 0);
  roce_fault("list");
  roce_fault("clear");
  complete(&us);
  complete(&us);
  roce_fault("add event=qp_fatal,nth-qp=2");
  print_outcome();
}

// One WRITE at a time, so that each has its own ACK.
static void frames(void) {
  for (int i = 0; i < 5; i++) post(&us, IBV_WR_RDMA_WRITE, part(us.mr, 0, 8), peer.mr, kSignaled), complete(&us);
}

// Of the failures of its three registrations, the first is handled, the second leaks, and the third crashes. If it
// cannot make a CQ, it hangs. The fixed one handles them all.
static void planted(void) {
  struct ibv_pd* pd = ibv_alloc_pd(us.context);
  NEED(pd != NULL);
  for (int i = 0; i < 3; i++) {
    struct ibv_mr* volatile mr = ibv_reg_mr(pd, us.data, 8, 0);
    if (mr == NULL && faulty && i == 1) return;
    if (mr != NULL || (faulty && i == 2)) NEED(ibv_dereg_mr(mr) == 0);
  }
  struct ibv_cq* cq = ibv_create_cq(us.context, 1, NULL, NULL, 0);
  if (cq == NULL && faulty) pause();
  NEED((cq == NULL || ibv_destroy_cq(cq) == 0) && ibv_dealloc_pd(pd) == 0);
}

static const char* try_qp(struct ibv_qp_cap cap) {
  struct ibv_qp_init_attr wanted = {.send_cq = us.cq, .recv_cq = us.cq, .cap = cap, .qp_type = IBV_QPT_RC};
  struct ibv_qp* qp = ibv_create_qp(us.pd, &wanted);
  return qp != NULL && ibv_destroy_qp(qp) == 0 ? "yes" : "no";
}

static void limits(void) {
  printf("wr %s %s, ", try_qp((struct ibv_qp_cap){8192, 1, 1, 1, 0}), try_qp((struct ibv_qp_cap){8193, 1, 1, 1, 0}));
  printf("sge %s %s, ", try_qp((struct ibv_qp_cap){1, 1, 30, 1, 0}), try_qp((struct ibv_qp_cap){1, 1, 1, 31, 0}));
  printf("inline %s %s, ", try_qp((struct ibv_qp_cap){1, 1, 1, 1, 828}), try_qp((struct ibv_qp_cap){1, 1, 1, 1, 829}));
  struct ibv_qp_attr drained = {.qp_state = IBV_QPS_SQD, .max_rd_atomic = 17};
  NEED(ibv_modify_qp(peer.qp, &drained, IBV_QP_STATE) == 0);
  printf("reads %s, ", ibv_modify_qp(peer.qp, &drained, IBV_QP_MAX_QP_RD_ATOMIC) == 0 ? "yes" : "no");
  struct ibv_mw* window = ibv_alloc_mw(us.pd, IBV_MW_TYPE_2);
  printf("window %s, cqe %d, ", window != NULL && ibv_dealloc_mw(window) == 0 ? "yes" : "no", us.cq->cqe);
  int posted = 0;
  for (; posted < 12 && try_post(&us, IBV_WR_RDMA_WRITE, part(us.mr, 0, 8), peer.mr, kSignaled) == 0; posted++)
    usleep(20000);
  for (int i = 0; i < posted; i++) complete(&us);
  post(&us, IBV_WR_ATOMIC_FETCH_AND_ADD, part(us.mr, 0, 8), peer.mr, kSignaled);
  printf("posted %d, atomic %d\n", posted, next_status(&us));
}

int main(int argc, char** argv) {
  static const struct program_case cases[] = {{"writes", writes},
                                              {"sends", sends},
                                              {"registrations", registrations},
                                              {"late_write", late_write},
                                              {"held_until_error", held_until_error},
                                              {"add_while_running", add_while_running},
                                              {"frames", frames},
                                              {"planted", planted},
                                              {"limits", limits},
                                              {NULL, NULL}};
  return run_case(argc, argv, cases);
}
