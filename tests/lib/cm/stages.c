/* stages ADDRESS: makes each call of librdmacm on an id at each stage of its life, and prints a line of results for
 * each call. ADDRESS is a device's IPv4 address. It runs on any device, and tests/data has what Linux prints. */
#define _GNU_SOURCE /* NOLINT */
#include <arpa/inet.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#define NEED(condition) ((condition) ? (void)0 : (printf("line %d: %s: %m\n", __LINE__, #condition), exit(1)))
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define EVENT(name) RDMA_CM_EVENT_##name

typedef struct rdma_cm_id* Id;

static const char* own;
static enum rdma_port_space space;
static struct rdma_event_channel *near, *far;
static Id ids[4];
static size_t id_count;

static struct sockaddr* address(const char* ip, int port) {
  static struct sockaddr_in6 ring[4];
  static size_t next;
  struct sockaddr_in6* ipv6 = &ring[next++ % COUNT(ring)];
  struct sockaddr_in* ipv4 = (struct sockaddr_in*)ipv6;
  *ipv6 = (struct sockaddr_in6){.sin6_family = strchr(ip, ':') ? AF_INET6 : AF_INET, .sin6_port = htons(port)};
  NEED(inet_pton(ipv6->sin6_family, ip, strchr(ip, ':') ? (void*)&ipv6->sin6_addr : (void*)&ipv4->sin_addr) == 1);
  return (struct sockaddr*)ipv6;
}

static Id new_id(struct rdma_event_channel* channel) {
  NEED(rdma_create_id(channel, &ids[id_count], NULL, space) == 0);
  return ids[id_count++];
}

static void destroy_ids(void) {
  while (id_count != 0) {
    if (ids[--id_count]->qp != NULL) rdma_destroy_qp(ids[id_count]);
    NEED(rdma_destroy_id(ids[id_count]) == 0);
  }
}

static Id expect(struct rdma_event_channel* channel, enum rdma_cm_event_type type) {
  struct rdma_cm_event* event = NULL;
  NEED(poll(&(struct pollfd){channel->fd, POLLIN, 0}, 1, 30000) == 1 && rdma_get_cm_event(channel, &event) == 0);
  NEED(event->event == type);
  Id id = event->id;
  rdma_ack_cm_event(event);
  return id;
}

/* The connection manager never looks at the QP, so any fresh number will do. */
static struct rdma_conn_param* fresh_qp(void) {
  static struct rdma_conn_param parameters = {.qp_num = 1000};
  parameters.qp_num++;
  return &parameters;
}

/* Each stage is reached through an earlier one. These are the two ends of the latest request. */
static Id active, passive;

static Id bind_to(Id id, const char* ip) { return NEED(rdma_bind_addr(id, address(ip, 0)) == 0), id; }
static Id listen_on(Id id) { return NEED(rdma_listen(id, 4) == 0), id; }
static Id aim(int port) {
  active = new_id(near);
  NEED(rdma_resolve_addr(active, NULL, address(own, port), 2000) == 0);
  return expect(near, EVENT(ADDR_RESOLVED));
}

static Id idle(void) { return new_id(near); }
static Id bound_to_any(void) { return bind_to(idle(), "0.0.0.0"); }
static Id bound(void) { return bind_to(idle(), own); }
static Id listening_on_any(void) { return listen_on(bound_to_any()); }
static Id listening(void) { return listen_on(bound()); }
static Id address_resolved(void) { return aim(ntohs(rdma_get_src_port(listen_on(bind_to(new_id(far), own))))); }
static Id route_resolved(void) {
  NEED(rdma_resolve_route(address_resolved(), 2000) == 0);
  return expect(near, EVENT(ROUTE_RESOLVED));
}
static Id requested(void) {
  route_resolved();
  NEED(rdma_connect(active, fresh_qp()) == 0);
  passive = expect(far, EVENT(CONNECT_REQUEST));
  return ids[id_count++] = passive;
}
static Id connecting(void) { return requested(), active; }
static Id rejecting(void) {
  NEED(rdma_reject(requested(), NULL, 0) == 0);
  expect(near, space == RDMA_PS_TCP ? EVENT(REJECTED) : EVENT(UNREACHABLE));
  return passive;
}
static Id rejected(void) { return rejecting(), active; }
static Id accepting(void) {
  requested();
  NEED(rdma_accept(passive, fresh_qp()) == 0);
  expect(near, space == RDMA_PS_TCP ? EVENT(CONNECT_RESPONSE) : EVENT(ESTABLISHED));
  return passive;
}
static Id accepted(void) { return accepting(), active; }
static Id established_passive(void) { return NEED(rdma_establish(accepted()) == 0), expect(far, EVENT(ESTABLISHED)); }
static Id established_active(void) { return established_passive(), active; }
static Id disconnected(void) {
  NEED(rdma_disconnect(established_active()) == 0);
  return expect(far, EVENT(DISCONNECTED));
}
static Id disconnecting(void) { return disconnected(), active; }
static Id time_wait(void) { return NEED(rdma_disconnect(disconnected()) == 0), expect(near, EVENT(DISCONNECTED)); }

static int set_int(Id id, int name, int value) {
  return rdma_set_option(id, RDMA_OPTION_ID, name, &value, sizeof value);
}
static int set_byte(Id id, int name, uint8_t value) { return rdma_set_option(id, RDMA_OPTION_ID, name, &value, 1); }
static int attributes(Id id, enum ibv_qp_state state) {
  return rdma_init_qp_attr(id, &(struct ibv_qp_attr){.qp_state = state}, &(int){0});
}

static int set_tos(Id id) { return set_byte(id, RDMA_OPTION_ID_TOS, 32); }
static int set_reuseaddr(Id id) { return set_int(id, RDMA_OPTION_ID_REUSEADDR, 1); }
static int clear_reuseaddr(Id id) { return set_int(id, RDMA_OPTION_ID_REUSEADDR, 0); }
static int set_afonly(Id id) { return set_int(id, RDMA_OPTION_ID_AFONLY, 1); }
static int set_ack_timeout(Id id) { return set_byte(id, RDMA_OPTION_ID_ACK_TIMEOUT, 14); }
static int bind_addr(Id id) { return rdma_bind_addr(id, address(own, 0)); }
static int start_listening(Id id) { return rdma_listen(id, 4); }
static int resolve_addr(Id id) { return rdma_resolve_addr(id, NULL, address(own, 9), 2000); }
static int resolve_from(Id id) { return rdma_resolve_addr(id, address(own, 0), address(own, 9), 2000); }
static int resolve_route(Id id) { return rdma_resolve_route(id, 2000); }
static int start_connecting(Id id) { return rdma_connect(id, fresh_qp()); }
static int accept_request(Id id) { return rdma_accept(id, fresh_qp()); }
static int reject(Id id) { return rdma_reject(id, NULL, 0); }
static int establish(Id id) { return rdma_establish(id); }
static int notify(Id id) { return rdma_notify(id, IBV_EVENT_COMM_EST); }
static int notify_migration(Id id) { return rdma_notify(id, IBV_EVENT_PATH_MIG); }
static int disconnect(Id id) { return rdma_disconnect(id); }
static int attributes_reset(Id id) { return attributes(id, IBV_QPS_RESET); }
static int attributes_init(Id id) { return attributes(id, IBV_QPS_INIT); }
static int attributes_rtr(Id id) { return attributes(id, IBV_QPS_RTR); }
static int attributes_rts(Id id) { return attributes(id, IBV_QPS_RTS); }
static int join(Id id) { return rdma_join_multicast(id, address("239.1.2.3", 0), NULL); }
static int leave(Id id) { return rdma_leave_multicast(id, address("239.1.2.3", 0)); }
static int migrate(Id id) { return rdma_migrate_id(id, id->channel == near ? far : near); }
static int create_qp(Id id) {
  return rdma_create_qp(id, NULL, &(struct ibv_qp_init_attr){.cap = {1, 1, 1, 1, 0}, .qp_type = id->qp_type});
}

/* Calls that are wrong, or nearly so, whatever the stage. */
static int tos_as_int(Id id) { return set_int(id, RDMA_OPTION_ID_TOS, 32); }
static int reuseaddr_as_byte(Id id) { return set_byte(id, RDMA_OPTION_ID_REUSEADDR, 1); }
static int long_ack_timeout(Id id) { return set_byte(id, RDMA_OPTION_ID_ACK_TIMEOUT, 32); }
static int unknown_option(Id id) { return set_int(id, 99, 1); }
static int unknown_level(Id id) { return rdma_set_option(id, 99, 0, &(int){0}, sizeof(int)); }
static int bind_unix(Id id) { return rdma_bind_addr(id, (void*)&(struct sockaddr_storage){.ss_family = AF_UNIX}); }
static int bind_foreign(Id id) { return rdma_bind_addr(id, address("198.51.100.1", 0)); }
static int bind_without_scope(Id id) { return rdma_bind_addr(id, address("fe80::1", 0)); }
static int resolve_unix(Id id) {
  return rdma_resolve_addr(id, NULL, (void*)&(struct sockaddr_storage){.ss_family = AF_UNIX}, 2000);
}
static int resolve_from_unspecified(Id id) {
  return rdma_resolve_addr(id, (void*)&(struct sockaddr_storage){.ss_family = AF_UNSPEC}, address(own, 9), 2000);
}
static int resolve_other_family(Id id) { return rdma_resolve_addr(id, NULL, address("::1", 9), 2000); }
static int resolve_addr_in_no_time(Id id) { return rdma_resolve_addr(id, NULL, address(own, 9), 0); }
static int resolve_route_in_no_time(Id id) { return rdma_resolve_route(id, 0); }
static int resolve_from_foreign(Id id) {
  return rdma_resolve_addr(id, address("198.51.100.1", 0), address(own, 9), 2000);
}
static int join_twice(Id id) { return join(id) == 0 ? join(id) : -1; }

#define NAMED(function) \
  { #function, function }
struct Stage {
  const char* name;
  Id (*reach)(void);
};
struct Call {
  const char* name;
  int (*make)(Id);
};

/* clang-format off */
static const struct Stage kStages[] = {
    NAMED(idle), NAMED(bound_to_any), NAMED(bound), NAMED(address_resolved), NAMED(listening_on_any), NAMED(listening),
    NAMED(route_resolved), NAMED(connecting), NAMED(requested), NAMED(rejecting), NAMED(rejected), NAMED(accepting),
    NAMED(accepted), NAMED(established_passive), NAMED(established_active), NAMED(disconnecting), NAMED(disconnected),
    NAMED(time_wait)};
enum { kEarlyStages = 4, kUdStages = 13 };
static const struct Call kCalls[] = {
    NAMED(set_tos), NAMED(set_reuseaddr), NAMED(clear_reuseaddr), NAMED(set_afonly), NAMED(set_ack_timeout),
    NAMED(bind_addr), NAMED(start_listening), NAMED(resolve_addr), NAMED(resolve_from), NAMED(resolve_route),
    NAMED(start_connecting), NAMED(accept_request), NAMED(reject), NAMED(establish), NAMED(notify),
    NAMED(notify_migration), NAMED(disconnect), NAMED(attributes_reset), NAMED(attributes_init), NAMED(attributes_rtr),
    NAMED(attributes_rts), NAMED(join), NAMED(leave), NAMED(migrate), NAMED(create_qp)};
static const struct Call kOddCalls[] = {
    NAMED(tos_as_int), NAMED(reuseaddr_as_byte), NAMED(long_ack_timeout), NAMED(unknown_option), NAMED(unknown_level),
    NAMED(bind_unix), NAMED(bind_foreign), NAMED(bind_without_scope), NAMED(resolve_unix),
    NAMED(resolve_from_unspecified), NAMED(resolve_other_family), NAMED(resolve_addr_in_no_time),
    NAMED(resolve_route_in_no_time), NAMED(resolve_from_foreign), NAMED(join_twice)};
/* clang-format on */

static const char* result_of(int status) { return status == 0 ? "ok" : strerrorname_np(errno); }

/* rdma-core follows a null pointer in some calls on an id that has no device. */
static sigjmp_buf crashed;
static void on_crash(int signal) { siglongjmp(crashed, signal); }
static const char* try_call(const struct Call* call, Id id) {
  return sigsetjmp(crashed, 1) == 0 ? result_of(call->make(id)) : "crash";
}

static void try_calls(const struct Call* calls, size_t call_count, size_t stage_count) {
  for (const struct Call* call = calls; call != calls + call_count; call++) {
    printf("%s %s:", space == RDMA_PS_TCP ? "RC" : "UD", call->name);
    for (size_t stage = 0; stage < stage_count; stage++) {
      printf(" %s", try_call(call, kStages[stage].reach()));
      destroy_ids();
    }
    printf("\n");
  }
}

/* A second id asks for the port of a first. */
static void try_sharing(const char* first_ip, const char* second_ip) {
  enum { kPlain, kReuse, kOneReuses, kLateReuse, kAfterListen, kThenListen, kAfonly, kNotAfonly, kWays };
  printf("share %s %s:", first_ip == own ? "own" : first_ip, second_ip == own ? "own" : second_ip);
  for (int way = 0; way < kWays; way++) {
    Id first = idle(), second = idle();
    if (way == kReuse || way == kAfterListen || way == kThenListen) NEED(set_reuseaddr(first) == 0);
    if (way >= kReuse && way <= kThenListen) NEED(set_reuseaddr(second) == 0);
    if (way >= kAfonly) NEED(set_int(first, RDMA_OPTION_ID_AFONLY, way == kAfonly) == 0);
    if (way >= kAfonly) NEED(set_int(second, RDMA_OPTION_ID_AFONLY, way == kAfonly) == 0);
    bind_to(first, first_ip);
    if (way == kLateReuse) NEED(set_reuseaddr(first) == 0);
    if (way == kAfterListen) listen_on(first);
    int status = rdma_bind_addr(second, address(second_ip, ntohs(rdma_get_src_port(first))));
    if (way == kThenListen && status == 0) status = start_listening(second);
    printf(" %s", result_of(status));
    destroy_ids();
  }
  printf("\n");
}

int main(int count, char** words) {
  NEED(count == 2);
  own = words[1];
  near = rdma_create_event_channel();
  far = rdma_create_event_channel();
  NEED(near != NULL && far != NULL);
  signal(SIGSEGV, on_crash);
  printf("stages:");
  for (size_t stage = 0; stage < COUNT(kStages); stage++) printf(" %s", kStages[stage].name);
  printf("\nways to share: plain reuse one_reuses late_reuse after_listen then_listen afonly not_afonly\n");
  space = RDMA_PS_UDP;
  try_calls(kCalls, COUNT(kCalls), kUdStages);
  try_calls(kOddCalls, COUNT(kOddCalls), kEarlyStages);
  space = RDMA_PS_TCP;
  try_calls(kCalls, COUNT(kCalls), COUNT(kStages));
  try_calls(kOddCalls, COUNT(kOddCalls), kEarlyStages);
  const char* ips[] = {own, "0.0.0.0", "::", "127.0.0.1", "::1"};
  for (size_t first = 0; first < COUNT(ips); first++) {
    for (size_t second = 0; second < COUNT(ips); second++) try_sharing(ips[first], ips[second]);
  }
  return 0;
}
