// Makes each call twice, under the rule call=any,nth=1,every=2,errno=EREMOTEIO. The first must fail as its manual page
// says that it fails, and the second must not be failed. It prints the name of each.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { kErrno = EREMOTEIO };

static void expect(int holds, const char* call, const char* what) {
  if (holds) return;
  printf("%s: %s\n", call, what);
  exit(3);
}

// Its value is that of the second call.
#define TWICE(failure, call, ...)                                                           \
  __extension__({                                                                           \
    errno = 0;                                                                              \
    expect(call(__VA_ARGS__) == (failure) && errno == kErrno, #call, "it did not fail so"); \
    errno = 0;                                                                              \
    __typeof__(call(__VA_ARGS__)) result = call(__VA_ARGS__);                               \
    expect(errno != kErrno, #call, "it failed twice");                                      \
    puts(#call);                                                                            \
    result;                                                                                 \
  })

static char data[64];
static struct ibv_context* context;
static struct ibv_pd* pd;
static struct ibv_cq* cq;

static void query(void) {
  struct ibv_device_attr device;
  struct ibv_device_attr_ex device_ex;
  struct ibv_values_ex values = {.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
  struct ibv_port_attr port;
  struct ibv_gid_entry entries[32];
  struct ibv_async_event event;
  __be16 pkey = 0;
  TWICE(kErrno, ibv_query_device, context, &device);
  TWICE(kErrno, ibv_query_device_ex, context, NULL, &device_ex);
  TWICE(kErrno, ibv_query_rt_values_ex, context, &values);
  TWICE(kErrno, ibv_query_port, context, 1, &port);
  TWICE(-1, ibv_query_gid, context, 1, 0, &entries[0].gid);
  TWICE(kErrno, ibv_query_gid_ex, context, 1, 0, entries, 0);
  TWICE(-kErrno, ibv_query_gid_table, context, entries, 32, 0);
  TWICE(-1, ibv_query_pkey, context, 1, 0, &pkey);
  TWICE(-1, ibv_get_pkey_index, context, 1, pkey);
  fcntl(context->async_fd, F_SETFL, O_NONBLOCK);
  TWICE(-1, ibv_get_async_event, context, &event);
}

static void use_memory(void) {
  volatile int access = IBV_ACCESS_LOCAL_WRITE;  // with which the header chooses another function
  struct ibv_mr* region = TWICE(NULL, ibv_reg_mr, pd, data, sizeof data, access);
  TWICE(IBV_REREG_MR_ERR_CMD, ibv_rereg_mr, region, IBV_REREG_MR_CHANGE_ACCESS, pd, NULL, 0, 0);
  TWICE(kErrno, ibv_advise_mr, pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, NULL, 0);
  TWICE(NULL, ibv_import_mr, pd, region->handle);
  TWICE(kErrno, ibv_dereg_mr, region);
  TWICE(NULL, ibv_reg_mr_iova, pd, data, sizeof data, 0, 0);
  TWICE(NULL, ibv_alloc_null_mr, pd);
  struct ibv_mw* window = TWICE(NULL, ibv_alloc_mw, pd, IBV_MW_TYPE_1);
  TWICE(kErrno, ibv_dealloc_mw, window);
  struct ibv_dm* memory = TWICE(NULL, ibv_alloc_dm, context, &(struct ibv_alloc_dm_attr){.length = 64});
  TWICE(kErrno, ibv_memcpy_to_dm, memory, 0, data, 8);
  TWICE(kErrno, ibv_memcpy_from_dm, data, memory, 0, 8);
  TWICE(NULL, ibv_reg_dm_mr, pd, memory, 0, 8, IBV_ACCESS_ZERO_BASED);
  TWICE(NULL, ibv_import_dm, context, memory->handle);
  TWICE(kErrno, ibv_free_dm, memory);
  struct ibv_td* domain = TWICE(NULL, ibv_alloc_td, context, &(struct ibv_td_init_attr){0});
  TWICE(kErrno, ibv_dealloc_td, domain);
  TWICE(NULL, ibv_alloc_parent_domain, context, &(struct ibv_parent_domain_init_attr){.pd = pd});
  TWICE(NULL, ibv_import_pd, context, UINT32_MAX);
  TWICE(NULL, ibv_import_device, dup(context->cmd_fd));
}

static void use_cq(void) {
  struct ibv_comp_channel* channel = TWICE(NULL, ibv_create_comp_channel, context);
  struct ibv_cq* own = TWICE(NULL, ibv_create_cq, context, 4, NULL, channel, 0);
  struct ibv_wc wc;
  void* user = NULL;
  TWICE(kErrno, ibv_resize_cq, own, 8);
  TWICE(kErrno, ibv_modify_cq, own, &(struct ibv_modify_cq_attr){.attr_mask = IBV_CQ_ATTR_MODERATE});
  TWICE(kErrno, ibv_req_notify_cq, own, 0);
  TWICE(-1, ibv_poll_cq, own, 1, &wc);
  fcntl(channel->fd, F_SETFL, O_NONBLOCK);
  TWICE(-1, ibv_get_cq_event, channel, &own, &user);
  TWICE(kErrno, ibv_destroy_cq, own);
  TWICE(kErrno, ibv_destroy_comp_channel, channel);
  struct ibv_cq_ex* extended = TWICE(NULL, ibv_create_cq_ex, context, &(struct ibv_cq_init_attr_ex){.cqe = 4});
  TWICE(kErrno, ibv_start_poll, extended, &(struct ibv_poll_cq_attr){0});
  TWICE(kErrno, ibv_next_poll, extended);
}

static int post_built(struct ibv_qp_ex* qp) {
  ibv_wr_start(qp);
  ibv_wr_send(qp);
  return ibv_wr_complete(qp);
}

static void use_queues(void) {
  struct ibv_recv_wr receive = {0}, *bad_receive = NULL;
  struct ibv_send_wr send = {.opcode = IBV_WR_SEND}, *bad_send = NULL;
  struct ibv_srq_init_attr shared = {.attr = {4, 1, 0}};
  uint32_t number = 0;
  struct ibv_srq* srq = TWICE(NULL, ibv_create_srq, pd, &shared);
  TWICE(kErrno, ibv_modify_srq, srq, &shared.attr, IBV_SRQ_LIMIT);
  TWICE(kErrno, ibv_query_srq, srq, &shared.attr);
  TWICE(kErrno, ibv_get_srq_num, srq, &number);
  TWICE(kErrno, ibv_post_srq_recv, srq, &receive, &bad_receive);
  expect(bad_receive == &receive, "ibv_post_srq_recv", "it did not name the request");
  TWICE(kErrno, ibv_destroy_srq, srq);

  struct ibv_qp_init_attr_ex wanted = {.send_cq = cq,
                                       .recv_cq = cq,
                                       .cap = {4, 4, 1, 1, 0},
                                       .qp_type = IBV_QPT_RC,
                                       .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                                       .pd = pd,
                                       .send_ops_flags = IBV_QP_EX_WITH_SEND};
  TWICE(NULL, ibv_create_qp, pd, (struct ibv_qp_init_attr*)&wanted);
  struct ibv_qp* qp = TWICE(NULL, ibv_create_qp_ex, context, &wanted);
  struct ibv_qp_attr state = {.qp_state = IBV_QPS_INIT, .port_num = 1};
  TWICE(kErrno, ibv_modify_qp, qp, &state, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  TWICE(kErrno, ibv_query_qp, qp, &state, IBV_QP_STATE, NULL);
  TWICE(kErrno, ibv_post_recv, qp, &receive, &bad_receive);
  TWICE(kErrno, ibv_post_send, qp, &send, &bad_send);
  expect(bad_send == &send, "ibv_post_send", "it did not name the request");
  expect(post_built(ibv_qp_to_qp_ex(qp)) == kErrno && post_built(ibv_qp_to_qp_ex(qp)) == 0, "ibv_wr_complete", "wrong");
  struct ibv_mw* window = TWICE(NULL, ibv_alloc_mw, pd, IBV_MW_TYPE_1);
  TWICE(kErrno, ibv_bind_mw, qp, window, &(struct ibv_mw_bind){0});
  struct ibv_ah_attr address = {.is_global = 1, .port_num = 1};
  TWICE(-1, ibv_query_gid, context, 1, 0, &address.grh.dgid);
  TWICE(kErrno, ibv_attach_mcast, qp, &address.grh.dgid, 0);
  TWICE(kErrno, ibv_detach_mcast, qp, &address.grh.dgid, 0);
  TWICE(kErrno, ibv_destroy_qp, qp);
  struct ibv_ah* handle = TWICE(NULL, ibv_create_ah, pd, &address);
  TWICE(kErrno, ibv_destroy_ah, handle);
  TWICE(NULL, ibv_create_ah_from_wc, pd, &(struct ibv_wc){0}, NULL, 1);
  TWICE(-1, ibv_init_ah_from_wc, context, 1, &(struct ibv_wc){0}, NULL, &address);
  struct ibv_xrcd_init_attr unnamed = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
  struct ibv_xrcd* domain = TWICE(NULL, ibv_open_xrcd, context, &unnamed);
  TWICE(NULL, ibv_open_qp, context, &(struct ibv_qp_open_attr){0});
  TWICE(kErrno, ibv_close_xrcd, domain);
}

// The verbs that librdmacm calls for these must not be counted, or the turns would go wrong.
static void use_cm(void) {
  struct sockaddr_in peer = {AF_INET, htons(7000), {inet_addr("127.47.91.2")}, {0}};
  struct sockaddr* address = (struct sockaddr*)&peer;
  struct rdma_cm_id *id = NULL, *other = NULL;
  struct rdma_cm_event* event = NULL;
  struct rdma_addrinfo* info = NULL;
  struct ibv_qp_attr state = {.qp_state = IBV_QPS_INIT};
  struct ibv_ece ece = {0};
  int number = 1;
  TWICE(NULL, rdma_get_devices, NULL);
  struct rdma_event_channel* channel = TWICE(NULL, rdma_create_event_channel);
  TWICE(-1, rdma_create_id, channel, &id, NULL, RDMA_PS_TCP);
  TWICE(-1, rdma_set_option, id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &number, sizeof number);
  TWICE(-1, rdma_migrate_id, id, channel);
  TWICE(-1, rdma_resolve_addr, id, NULL, address, 2000);
  TWICE(-1, rdma_get_cm_event, channel, &event);
  TWICE(-1, rdma_ack_cm_event, event);
  TWICE(-1, rdma_resolve_route, id, 2000);
  TWICE(-1, rdma_init_qp_attr, id, &state, &number);
  TWICE(-1, rdma_set_local_ece, id, &ece);
  TWICE(-1, rdma_get_remote_ece, id, &ece);
  TWICE(-1, rdma_create_srq, id, NULL, &(struct ibv_srq_init_attr){.attr = {4, 1, 0}});
  TWICE(-1, rdma_create_qp, id, NULL, &(struct ibv_qp_init_attr){.cap = {4, 4, 1, 1, 0}, .qp_type = IBV_QPT_RC});
  TWICE(-1, rdma_accept, id, NULL);
  TWICE(-1, rdma_reject, id, NULL, 0);
  TWICE(-1, rdma_establish, id);
  TWICE(-1, rdma_notify, id, IBV_EVENT_COMM_EST);
  TWICE(-1, rdma_connect, id, NULL);
  TWICE(-1, rdma_disconnect, id);
  TWICE(-1, rdma_join_multicast, id, address, NULL);
  TWICE(-1, rdma_leave_multicast, id, address);
  rdma_destroy_qp(id);
  rdma_destroy_srq(id);
  TWICE(-1, rdma_destroy_id, id);
  TWICE(-1, rdma_create_id, channel, &id, NULL, RDMA_PS_TCP);
  TWICE(-1, rdma_bind_addr, id, address);
  TWICE(-1, rdma_listen, id, 1);
  TWICE(-1, rdma_get_request, id, &other);
  TWICE(-1, rdma_getaddrinfo, "127.47.91.2", "7001", NULL, &info);
  TWICE(-1, rdma_create_ep, &other, info, NULL, NULL);
  rdma_destroy_ep(other);
}

int main(void) {
  alarm(100);
  struct ibv_device** devices = TWICE(NULL, ibv_get_device_list, NULL);
  context = TWICE(NULL, ibv_open_device, devices[0]);
  pd = TWICE(NULL, ibv_alloc_pd, context);
  cq = TWICE(NULL, ibv_create_cq, context, 16, NULL, NULL, 0);
  query();
  use_memory();
  use_cq();
  use_queues();
  use_cm();
  TWICE(kErrno, ibv_dealloc_pd, pd);
  TWICE(-1, ibv_close_device, context);
  return 0;
}
