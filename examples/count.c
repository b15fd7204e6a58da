// Writes the numbers 1 to 3 to an array, through a QP that is connected to itself. It has a mistake, which
// docs/checking.md finds and mends.
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>

static struct { int number, array[3]; } memory;

static void need(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "cannot %s\n", what);
  exit(1);
}

static void write_number(struct ibv_qp* qp, struct ibv_mr* mr, int index) {
  struct ibv_sge from = {(uintptr_t)&memory.number, sizeof(int), mr->lkey};
  struct ibv_send_wr wr = {.wr_id = index,
                           .sg_list = &from,
                           .num_sge = 1,
                           .opcode = IBV_WR_RDMA_WRITE,
                           .wr.rdma = {(uintptr_t)&memory.array[index], mr->rkey}},
                     *bad = NULL;
  need(ibv_post_send(qp, &wr, &bad) == 0, "post");
}

static void await_completion(struct ibv_cq* cq) {
  struct ibv_wc wc;
  int count = 0;
  while (count == 0) count = ibv_poll_cq(cq, 1, &wc);
  need(count == 1 && wc.status == IBV_WC_SUCCESS, "write");
}

static void connect_to_itself(struct ibv_qp* qp) {
  struct ibv_qp_attr to = {.qp_state = IBV_QPS_INIT,
                           .path_mtu = IBV_MTU_1024,
                           .dest_qp_num = qp->qp_num,
                           .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
                           .ah_attr = {.grh.hop_limit = 1, .is_global = 1, .port_num = 1},
                           .port_num = 1,
                           .timeout = 14,
                           .retry_cnt = 7};
  need(ibv_query_gid(qp->context, 1, 0, &to.ah_attr.grh.dgid) == 0, "find the address");
  need(ibv_modify_qp(qp, &to, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS) == 0, "connect");
  to.qp_state = IBV_QPS_RTR;
  const int path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
  need(ibv_modify_qp(qp, &to, IBV_QP_STATE | path | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER) == 0, "connect");
  to.qp_state = IBV_QPS_RTS;
  const int retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
  need(ibv_modify_qp(qp, &to, IBV_QP_STATE | retries | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC) == 0, "connect");
}

int main(void) {
  struct ibv_device** devices = ibv_get_device_list(NULL);
  struct ibv_context* context = devices != NULL && devices[0] != NULL ? ibv_open_device(devices[0]) : NULL;
  need(context != NULL, "open a device");
  struct ibv_pd* pd = ibv_alloc_pd(context);
  struct ibv_cq* cq = ibv_create_cq(context, 3, NULL, NULL, 0);
  need(pd != NULL && cq != NULL, "make a PD and a CQ");
  struct ibv_mr* mr = ibv_reg_mr(pd, &memory, sizeof memory, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
  struct ibv_qp_init_attr wanted = {
      .send_cq = cq, .recv_cq = cq, .cap = {3, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
  struct ibv_qp* qp = ibv_create_qp(pd, &wanted);
  need(mr != NULL && qp != NULL, "make a region and a QP");
  connect_to_itself(qp);

  for (int i = 0; i < 3; i++) {
    memory.number = i + 1;
    write_number(qp, mr, i);
  }
  for (int i = 0; i < 3; i++) await_completion(cq);
  printf("%d %d %d\n", memory.array[0], memory.array[1], memory.array[2]);

  ibv_destroy_qp(qp);
  ibv_dereg_mr(mr);
  ibv_destroy_cq(cq);
  ibv_dealloc_pd(pd);
  ibv_close_device(context);
  ibv_free_device_list(devices);
  return 0;
}
