// Carries lines from one host to another, each exactly once, and connects again whenever its connection fails.
//   relay          prints the lines that arrive
//   relay HOST     sends its standard input
#include <pthread.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct Message {
  unsigned number;
  char line[60];  // empty at the end
};

static void insist(int condition, const char* what) {
  if (condition) return;
  perror(what);
  exit(1);
}

static struct rdma_cm_id* open_endpoint(const char* host) {
  const struct rdma_addrinfo hints = {.ai_flags = host == NULL ? RAI_PASSIVE : 0, .ai_port_space = RDMA_PS_TCP};
  struct ibv_qp_init_attr shape = {.cap = {1, 1, 1, 1, sizeof(struct Message)}, .sq_sig_all = 1};
  struct rdma_addrinfo* address = NULL;
  struct rdma_cm_id* id = NULL;
  insist(rdma_getaddrinfo(host, "7000", &hints, &address) == 0, "rdma_getaddrinfo");
  insist(rdma_create_ep(&id, address, NULL, &shape) == 0, "rdma_create_ep");
  rdma_freeaddrinfo(address);
  return id;
}

static void* receive_lines(void* connection) {
  static _Atomic unsigned expected;
  struct rdma_cm_id* id = connection;
  struct Message message;
  struct ibv_mr* region = rdma_reg_msgs(id, &message, sizeof message);
  insist(region != NULL && rdma_accept(id, NULL) == 0, "rdma_accept");
  struct ibv_wc done;
  while (rdma_post_recv(id, NULL, &message, sizeof message, region) == 0 && rdma_get_recv_comp(id, &done) == 1 &&
         done.status == IBV_WC_SUCCESS) {
    if (message.line[0] == '\0') exit(0);
    if (message.number != expected) continue;  // it arrived before, and its ACK was lost
    expected++;
    fputs(message.line, stdout);
    fflush(stdout);
  }
  return NULL;
}

static void serve(void) {
  struct rdma_cm_id *listener = open_endpoint(NULL), *id = NULL;
  insist(rdma_listen(listener, 4) == 0, "rdma_listen");
  for (pthread_t thread; rdma_get_request(listener, &id) == 0;) pthread_create(&thread, NULL, receive_lines, id);
}

static struct rdma_cm_id* connect_to(const char* host) {
  for (int tries = 0;; tries++) {
    struct rdma_cm_id* id = open_endpoint(host);
    uint8_t timeout = 16;  // about 2 s, with its retries
    rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, sizeof timeout);
    if (rdma_connect(id, NULL) == 0) return id;
    insist(tries < 100, "rdma_connect");
    rdma_destroy_ep(id);
  }
}

static void send_lines(const char* host) {
  struct rdma_cm_id* id = connect_to(host);
  struct Message message = {0, ""};
  do {
    if (fgets(message.line, sizeof message.line, stdin) == NULL) message.line[0] = '\0';
    for (struct ibv_wc done;; id = connect_to(host)) {
      insist(rdma_post_send(id, NULL, &message, sizeof message, NULL, IBV_SEND_INLINE) == 0, "rdma_post_send");
      insist(rdma_get_send_comp(id, &done) == 1, "rdma_get_send_comp");
      if (done.status == IBV_WC_SUCCESS) break;
      fprintf(stderr, "message %u failed: %s\n", message.number, ibv_wc_status_str(done.status));
      rdma_destroy_ep(id);
      sleep(1);  // a request that is lost is repeated only after several seconds
    }
    message.number++;
  } while (message.line[0] != '\0');
}

int main(int argc, char** argv) {
  if (argc < 2) serve();
  if (argc < 2) return 1;
  send_lines(argv[1]);
  return 0;
}
