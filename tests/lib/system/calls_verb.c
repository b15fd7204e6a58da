/* calls-verb LIBRARY VERB TYPE: opens the library, as NCCL does, and calls the verb with an object of the first device.
 * TYPE names the structure that its first argument points to. The others point to zeros. Prints "refused" if it gives
 * EOPNOTSUPP, and "no such object" if it cannot make one of that type. */
#define _GNU_SOURCE /* NOLINT */
#include <dlfcn.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <sys/mman.h>

static void* library;

#define CALL(function, ...) (((__typeof__(&(function)))dlsym(library, #function))(__VA_ARGS__))

static void* make_object(const char* type) {
  static char memory[64];
  if (strcmp(type, "rdma_cm_id") == 0) {
    struct rdma_cm_id* id = NULL;
    return CALL(rdma_create_id, NULL, &id, NULL, RDMA_PS_TCP) == 0 ? id : NULL;
  }
  if (strcmp(type, "rdma_event_channel") == 0) return CALL(rdma_create_event_channel, );
  struct ibv_device* device = CALL(ibv_get_device_list, NULL)[0];
  struct ibv_context* context = CALL(ibv_open_device, device);
  struct ibv_pd* pd = CALL(ibv_alloc_pd, context);
  struct ibv_cq* cq = CALL(ibv_create_cq, context, 1, NULL, NULL, 0);
  struct ibv_qp_init_attr qp = {.send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
  struct ibv_srq_init_attr srq = {.attr = {1, 1, 0}};
  struct ibv_ah_attr path = {.is_global = 1, .port_num = 1};
  CALL(ibv_query_gid, context, 1, 0, &path.grh.dgid);
  if (strcmp(type, "ibv_device") == 0) return device;
  if (strcmp(type, "ibv_context") == 0) return context;
  if (strcmp(type, "ibv_pd") == 0) return pd;
  if (strcmp(type, "ibv_cq") == 0) return cq;
  if (strcmp(type, "ibv_comp_channel") == 0) return CALL(ibv_create_comp_channel, context);
  if (strcmp(type, "ibv_qp") == 0) return CALL(ibv_create_qp, pd, &qp);
  if (strcmp(type, "ibv_srq") == 0) return CALL(ibv_create_srq, pd, &srq);
  if (strcmp(type, "ibv_ah") == 0) return CALL(ibv_create_ah, pd, &path);
  if (strcmp(type, "ibv_mr") == 0) return CALL(ibv_reg_mr, pd, memory, sizeof memory, 0);
  if (strcmp(type, "ibv_mw") == 0) return ibv_alloc_mw(pd, IBV_MW_TYPE_1);
  struct ibv_alloc_dm_attr device_memory = {.length = sizeof memory};
  if (strcmp(type, "ibv_dm") == 0) return ibv_alloc_dm(context, &device_memory);
  return NULL;
}

int main(int count, char** words) {
  /* So low that it serves as a size too. */
  void* zeros =
      mmap((void*)0x100000, 0x200000, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
  library = count == 4 ? dlopen(words[1], RTLD_NOW) : NULL;
  if (library == NULL || zeros == MAP_FAILED) return 2;
  void* object = make_object(words[3]);
  if (object == NULL) return puts("no such object") < 0;
  int (*verb)(void*, void*, void*, void*, void*, void*) = dlsym(library, words[2]);
  errno = 0;
  const int result = verb(object, zeros, zeros, zeros, zeros, zeros);
  /* A verb fails by returning the error, or by returning null or -1 with it in errno. */
  const int refused = result == EOPNOTSUPP || ((result == 0 || result == -1) && errno == EOPNOTSUPP);
  return puts(refused ? "refused" : "answered") < 0;
}
