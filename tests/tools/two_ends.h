// For the programs that `--check` and fault rules are tried on: two connected ends in one process, `us` and `peer`.
// They are run as PROGRAM CASE faulty|fixed [WAY], where the way is srq, ud, wr, threads or mapped.
#pragma once

#define _GNU_SOURCE
#include <errno.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define NEED(condition)                                              \
  do {                                                               \
    if (!(condition)) {                                              \
      printf("%s:%d: failed: %s\n", __FILE__, __LINE__, #condition); \
      exit(3);                                                       \
    }                                                                \
  } while (0)

enum { kDepth = 5, kCqDepth = 11, kSignaled = IBV_SEND_SIGNALED, kBytes = 1024 };
enum {
  kAllAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC |
               IBV_ACCESS_MW_BIND
};

struct end {
  struct ibv_context* context;
  struct ibv_pd* pd;
  struct ibv_comp_channel* channel;
  struct ibv_cq* cq;
  struct ibv_srq* srq;
  struct ibv_qp* qp;
  struct ibv_ah* ah;
  struct ibv_mr* mr;  // of `data`
  char* data;
  struct end* other;
};

struct program_case {
  const char* name;
  void (*run)(void);
};

static struct end us, peer;
static bool faulty;
static const char* way = "";

static inline bool is_way(const char* name) { return strcmp(way, name) == 0; }

static inline struct ibv_mr* enroll(struct end* end, void* data, size_t bytes, unsigned more_access) {
  struct ibv_mr* mr = ibv_reg_mr(end->pd, data, bytes, kAllAccess | more_access);
  NEED(mr != NULL);
  return mr;
}

static inline struct ibv_qp* make_qp(struct end* end) {
  struct ibv_qp_init_attr_ex wanted = {.send_cq = end->cq,
                                       .recv_cq = end->cq,
                                       .srq = end->srq,
                                       .cap = {kDepth, kDepth, 1, 1, 64},
                                       .qp_type = is_way("ud") ? IBV_QPT_UD : IBV_QPT_RC,
                                       .comp_mask = IBV_QP_INIT_ATTR_PD,
                                       .pd = end->pd};
  if (is_way("wr")) {
    wanted.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    wanted.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ;
  }
  struct ibv_qp* qp = ibv_create_qp_ex(end->context, &wanted);
  NEED(qp != NULL);
  return qp;
}

static inline void open_end(struct end* end, struct ibv_device* device, struct end* other) {
  end->other = other;
  NEED((end->context = ibv_open_device(device)) != NULL);
  NEED((end->pd = ibv_alloc_pd(end->context)) != NULL);
  NEED((end->channel = ibv_create_comp_channel(end->context)) != NULL);
  NEED((end->cq = ibv_create_cq(end->context, kCqDepth, NULL, end->channel, 0)) != NULL);
  struct ibv_srq_init_attr shared = {.attr = {kDepth, 1, 0}};
  if (is_way("srq")) NEED((end->srq = ibv_create_srq(end->pd, &shared)) != NULL);
  end->qp = make_qp(end);
  if (is_way("mapped")) {
    const int file = memfd_create("data", 0);
    NEED(ftruncate(file, kBytes) == 0);
    end->data = mmap(NULL, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  } else {
    end->data = calloc(1, kBytes);
  }
  end->mr = enroll(end, end->data, kBytes, 0);
}

static inline void connect_qp(struct end* end, struct ibv_qp* qp, uint32_t other_qpn) {
  const bool ud = is_way("ud");
  struct ibv_qp_attr to = {.qp_state = IBV_QPS_INIT,
                           .path_mtu = IBV_MTU_1024,
                           .qkey = 1,
                           .dest_qp_num = other_qpn,
                           .qp_access_flags = kAllAccess & ~IBV_ACCESS_MW_BIND,
                           .ah_attr = {.grh.hop_limit = 1, .is_global = 1, .port_num = 1},
                           .max_rd_atomic = 4,
                           .max_dest_rd_atomic = 4,
                           .min_rnr_timer = 1,
                           .port_num = 1,
                           .timeout = 18,
                           .retry_cnt = 7,
                           .rnr_retry = 7};
  NEED(ibv_query_gid(end->other->context, 1, 0, &to.ah_attr.grh.dgid) == 0);
  NEED(ibv_modify_qp(qp, &to,
                     IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | (ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS)) == 0);
  to.qp_state = IBV_QPS_RTR;
  const int path =
      IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  NEED(ibv_modify_qp(qp, &to, IBV_QP_STATE | (ud ? 0 : path)) == 0);
  to.qp_state = IBV_QPS_RTS;
  const int retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  NEED(ibv_modify_qp(qp, &to, IBV_QP_STATE | IBV_QP_SQ_PSN | (ud ? 0 : retries)) == 0);
  if (ud) NEED((end->ah = ibv_create_ah(end->pd, &to.ah_attr)) != NULL);
}

static inline void close_end(struct end* end) {
  NEED(ibv_destroy_qp(end->qp) == 0);
  if (end->ah != NULL) NEED(ibv_destroy_ah(end->ah) == 0);
  if (end->srq != NULL) NEED(ibv_destroy_srq(end->srq) == 0);
  NEED(ibv_dereg_mr(end->mr) == 0 && ibv_destroy_cq(end->cq) == 0 && ibv_destroy_comp_channel(end->channel) == 0);
  NEED(ibv_dealloc_pd(end->pd) == 0 && ibv_close_device(end->context) == 0);
  if (!is_way("mapped")) free(end->data);
}

static inline struct ibv_sge part(const struct ibv_mr* mr, size_t offset, uint32_t bytes) {
  return (struct ibv_sge){(uintptr_t)mr->addr + offset, bytes, mr->lkey};
}

// Its wr_id is 7. An atomic adds 1.
static inline int try_post(struct end* end, enum ibv_wr_opcode opcode, struct ibv_sge local,
                           const struct ibv_mr* remote, unsigned flags) {
  const uint64_t address = remote != NULL ? (uintptr_t)remote->addr : 0;
  const uint32_t rkey = remote != NULL ? remote->rkey : 0;
  if (is_way("wr")) {
    struct ibv_qp_ex* qp = ibv_qp_to_qp_ex(end->qp);
    ibv_wr_start(qp);
    qp->wr_id = 7;
    qp->wr_flags = flags;
    if (opcode == IBV_WR_SEND) ibv_wr_send(qp);
    if (opcode == IBV_WR_RDMA_WRITE) ibv_wr_rdma_write(qp, rkey, address);
    if (opcode == IBV_WR_RDMA_READ) ibv_wr_rdma_read(qp, rkey, address);
    (flags & IBV_SEND_INLINE) != 0 ? ibv_wr_set_inline_data(qp, (void*)local.addr, local.length)
                                   : ibv_wr_set_sge_list(qp, 1, &local);
    return ibv_wr_complete(qp);
  }
  struct ibv_send_wr wr = {.wr_id = 7,
                           .sg_list = &local,
                           .num_sge = 1,
                           .opcode = opcode,
                           .send_flags = flags,
                           .wr.rdma = {address, rkey}},
                     *bad = NULL;
  if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) wr.wr.atomic.compare_add = 1, wr.wr.atomic.rkey = rkey;
  if (is_way("ud")) wr.wr.ud.ah = end->ah, wr.wr.ud.remote_qpn = end->other->qp->qp_num, wr.wr.ud.remote_qkey = 1;
  return ibv_post_send(end->qp, &wr, &bad);
}

static inline void post(struct end* end, enum ibv_wr_opcode opcode, struct ibv_sge local, const struct ibv_mr* remote,
                        unsigned flags) {
  NEED(try_post(end, opcode, local, remote, flags) == 0);
}

// Its wr_id is 8.
static inline int try_receive(struct end* end, struct ibv_sge buffer) {
  struct ibv_recv_wr wr = {8, NULL, &buffer, 1}, *bad = NULL;
  return end->srq != NULL ? ibv_post_srq_recv(end->srq, &wr, &bad) : ibv_post_recv(end->qp, &wr, &bad);
}

static inline void receive(struct end* end, struct ibv_sge buffer) { NEED(try_receive(end, buffer) == 0); }

static inline void* poll_once(void* cq) {
  struct ibv_wc wc;
  int count = 0;
  while ((count = ibv_poll_cq(cq, 1, &wc)) == 0) continue;
  NEED(count == 1 && (wc.wr_id == 7 || wc.wr_id == 8));
  return (void*)(uintptr_t)wc.status;
}

static inline enum ibv_wc_status next_status(struct end* end) {
  if (!is_way("threads")) return (uintptr_t)poll_once(end->cq);
  pthread_t thread;
  void* status = NULL;
  NEED(pthread_create(&thread, NULL, poll_once, end->cq) == 0 && pthread_join(thread, &status) == 0);
  return (uintptr_t)status;
}

static inline void complete(struct end* end) { NEED(next_status(end) == IBV_WC_SUCCESS); }

// Eight bytes, from the start of the sender's data. It does not poll the receiver.
static inline void send_from(struct end* end) {
  post(end, IBV_WR_SEND, part(end->mr, 0, 8), NULL, kSignaled);
  complete(end);
}

static inline int run_case(int argc, char** argv, const struct program_case* cases) {
  NEED(argc >= 3);
  faulty = strcmp(argv[2], "faulty") == 0;
  way = argc > 3 ? argv[3] : "";
  alarm(100);
  struct ibv_device** devices = ibv_get_device_list(NULL);
  NEED(devices != NULL && devices[0] != NULL);
  open_end(&us, devices[0], &peer);
  open_end(&peer, devices[devices[1] != NULL], &us);
  ibv_free_device_list(devices);
  connect_qp(&us, us.qp, peer.qp->qp_num);
  connect_qp(&peer, peer.qp, us.qp->qp_num);
  while (cases->name != NULL && strcmp(cases->name, argv[1]) != 0) cases++;
  NEED(cases->name != NULL);
  cases->run();
  close_end(&us);
  close_end(&peer);
  return 0;
}
