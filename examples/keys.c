/* A key for each I/O, and a peer that writes too late.
 *
 *   cc examples/keys.c -o keys $(PKG_CONFIG_PATH=build/lib pkg-config --cflags --libs roced)
 *   build/tools/roce run --private -- ./keys
 *
 * A client lends a server a buffer for one reply. Both ends are in this one process, on two QPs of one device. */
#include <roced/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kBufferBytes = 64 };

static void must(int succeeded, const char* what) {
  if (succeeded) return;
  perror(what);
  exit(1);
}

static struct ibv_qp* make_qp(struct ibv_pd* pd) {
  struct ibv_cq* cq = ibv_create_cq(pd->context, 8, NULL, NULL, 0);
  struct ibv_qp_init_attr wanted = {
      .send_cq = cq, .recv_cq = cq, .cap = {8, 8, 1, 1, kBufferBytes}, .qp_type = IBV_QPT_RC};
  struct ibv_qp* qp = ibv_create_qp(pd, &wanted);
  must(qp != NULL, "ibv_create_qp");
  return qp;
}

static void connect_qp(struct ibv_qp* qp, const struct ibv_qp* peer) {
  struct ibv_qp_attr to = {.path_mtu = IBV_MTU_1024,
                           .dest_qp_num = peer->qp_num,
                           .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
                           .ah_attr = {.is_global = 1, .port_num = 1},
                           .port_num = 1,
                           .timeout = 14,
                           .retry_cnt = 7};
  must(ibv_query_gid(peer->context, 1, 0, &to.ah_attr.grh.dgid) == 0, "ibv_query_gid");
  const int steps[] = {
      [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
      [IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                      IBV_QP_MIN_RNR_TIMER,
      [IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC};
  for (to.qp_state = IBV_QPS_INIT; to.qp_state <= IBV_QPS_RTS; to.qp_state++) {
    must(ibv_modify_qp(qp, &to, IBV_QP_STATE | steps[to.qp_state]) == 0, "ibv_modify_qp");
  }
}

static struct ibv_wc await(const struct ibv_qp* qp) {
  struct ibv_wc wc;
  int count = 0;
  while (count == 0) count = ibv_poll_cq(qp->send_cq, 1, &wc);
  must(count == 1, "ibv_poll_cq");
  return wc;
}

/* The server's part: write the reply, then say so with a SEND that also kills the key. */
static enum ibv_wc_status reply(struct ibv_qp* server, uint32_t key, const char* text) {
  struct ibv_sge data = {.addr = (uintptr_t)text, .length = strlen(text) + 1};
  struct ibv_send_wr done = {.opcode = IBV_WR_SEND_WITH_INV, .send_flags = IBV_SEND_SIGNALED, .invalidate_rkey = key};
  struct ibv_send_wr write = {.next = &done,
                              .sg_list = &data,
                              .num_sge = 1,
                              .opcode = IBV_WR_RDMA_WRITE,
                              .send_flags = IBV_SEND_INLINE,
                              .wr.rdma = {.remote_addr = 0, .rkey = key}};
  struct ibv_send_wr* bad = NULL;
  must(ibv_post_send(server, &write, &bad) == 0, "ibv_post_send");
  return await(server).status;
}

/* The client's part: map the buffer under a fresh key, and get ready for the server's SEND. */
static struct ibv_mr* lend(struct roced_pool* pool, struct ibv_qp* client, const struct ibv_mr* memory) {
  const struct ibv_sge buffer = {(uintptr_t)memory->addr, kBufferBytes, memory->lkey};
  const struct roced_mapping mapping = {
      .sg_list = &buffer, .num_sge = 1, .iova = 0, .access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE};
  struct ibv_mr* region = roced_pool_map(pool, client, &mapping, 0, IBV_SEND_SIGNALED);
  /* A real client would not wait, but post the SEND with the key right behind the registration. */
  must(region != NULL && await(client).status == IBV_WC_SUCCESS, "roced_pool_map");
  struct ibv_recv_wr receive = {0}, *bad = NULL;
  must(ibv_post_recv(client, &receive, &bad) == 0, "ibv_post_recv");
  return region;
}

int main(void) {
  struct ibv_device** devices = ibv_get_device_list(NULL);
  must(devices != NULL && devices[0] != NULL, "ibv_get_device_list");
  struct ibv_context* context = ibv_open_device(devices[0]);
  must(context != NULL, "ibv_open_device");
  struct ibv_pd* pd = ibv_alloc_pd(context);
  must(pd != NULL, "ibv_alloc_pd");
  struct ibv_qp *client = make_qp(pd), *server = make_qp(pd);
  connect_qp(client, server);
  connect_qp(server, client);

  /* The memory itself has no remote rights. Only the pool's keys open it, one I/O at a time. */
  char* buffer = roced_alloc(kBufferBytes);
  struct ibv_mr* memory = ibv_reg_mr(pd, buffer, kBufferBytes, IBV_ACCESS_LOCAL_WRITE);
  struct roced_pool* pool = roced_create_pool(pd, 1, 1);
  must(memory != NULL && pool != NULL, "setting up the pool");

  struct ibv_mr* region = lend(pool, client, memory);
  const uint32_t first_key = region->rkey;
  must(reply(server, first_key, "first reply") == IBV_WC_SUCCESS, "the reply");
  const struct ibv_wc done = await(client);
  /* The completion shows that the key is dead, so this makes no system call. */
  must(roced_pool_put(pool, region, &done) == 0, "roced_pool_put");
  printf("the buffer holds: %s\n", buffer);

  /* The next I/O gets the same buffer and the same region, but not the same key. */
  snprintf(buffer, kBufferBytes, "untouched");
  region = lend(pool, client, memory);
  printf("the late write: %s\n", ibv_wc_status_str(reply(server, first_key, "late reply")));
  printf("the next owner's buffer holds: %s\n", buffer);

  must(roced_pool_put(pool, region, NULL) == 0 && roced_destroy_pool(pool) == 0, "freeing the pool");
  ibv_close_device(context);
  ibv_free_device_list(devices);
  return roced_free(buffer);
}
