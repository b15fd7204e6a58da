/* Roced's additions to libibverbs: fast registration, read-with-invalidate, a pool of per-I/O keys, and memory that
 * is shared with the daemon from the start. Build with `pkg-config --cflags --libs roced`; see docs/keys.md.
 *
 * Functions that return int give 0 or an errno. Those that return a pointer give NULL and set errno. All are
 * thread-safe. An object of another kind of device gives EOPNOTSUPP. */
#ifndef ROCED_VERBS_H
#define ROCED_VERBS_H

#include <infiniband/verbs.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The most entries that a fast region can hold. */
#define ROCED_MAX_SEGMENTS 512
/* The opcode in the completion of a fast registration. */
#define ROCED_WC_FAST_REGISTER ((enum ibv_wc_opcode)8)

/* `length` bytes that start `offset` bytes into the first page. All the pages lie in the region of `lkey`. */
struct roced_page_list {
  const uint64_t* pages; /* the address of each */
  uint32_t num_pages;
  uint32_t page_size;
  uint32_t lkey;
  uint32_t offset;
  uint64_t length;
};

/* What a fast region is to map: either a scatter list or a page list, drawn from regions made by ibv_reg_mr in the
 * same PD. Those need local write if `access` has any write right, need no remote rights, and cannot be deregistered
 * (EBUSY) until the fast region is invalidated. The lists are copied when the request is posted. */
struct roced_mapping {
  const struct ibv_sge* sg_list;
  uint32_t num_sge;
  const struct roced_page_list* page_list; /* if not NULL, num_sge must be 0 */
  uint64_t iova;                           /* the address of the first byte, for peers and in local SGEs */
  unsigned int access;                     /* ibv_access_flags */
};

/* A region in the Free state, for lists of up to `max_segments` entries. Free it with ibv_dereg_mr, in any state. */
struct ibv_mr* roced_alloc_mr(struct ibv_pd* pd, uint32_t max_segments);

/* Posts a request that makes a Free region Valid under `key`, usually ibv_inc_rkey(mr->rkey). It takes effect before
 * any later request on this queue starts, and fails with IBV_WC_MW_BIND_ERR. mr->lkey, rkey, addr and length are
 * updated at once. Invalidate the region with IBV_WR_LOCAL_INV, a peer's IBV_WR_SEND_WITH_INV, or the call below. */
int roced_post_fast_register(struct ibv_qp* qp, struct ibv_mr* mr, uint32_t key, const struct roced_mapping* mapping,
                             uint64_t wr_id, unsigned int send_flags);

/* Posts a READ into `sink`, which lies in a fast region, and invalidates that region once the data has landed.
 * There is one completion, IBV_WC_RDMA_READ. */
int roced_post_read_invalidate(struct ibv_qp* qp, const struct ibv_sge* sink, uint64_t remote_addr, uint32_t rkey,
                               uint64_t wr_id, unsigned int send_flags);

/* Fast regions for per-I/O keys. A pool never hands out a key that it handed out in its last 2^24 mappings. */
struct roced_pool;

struct roced_pool* roced_create_pool(struct ibv_pd* pd, uint32_t regions, uint32_t max_segments);
/* Gives EBUSY while any region is out. */
int roced_destroy_pool(struct roced_pool* pool);

/* Takes a region and posts its fast registration under a fresh key. Gives EAGAIN if all the regions are out. */
struct ibv_mr* roced_pool_map(struct roced_pool* pool, struct ibv_qp* qp, const struct roced_mapping* mapping,
                              uint64_t wr_id, unsigned int send_flags);

/* Gives a region back. When this returns 0 its key is dead, and the buffer may be reused.
 *
 * If `wc` is the successful completion of a local invalidate, read-with-invalidate or send-with-invalidate of this
 * key, that is proof enough. With any other `wc`, or NULL, the call has the daemon revoke the key, and waits. */
int roced_pool_put(struct roced_pool* pool, struct ibv_mr* mr, const struct ibv_wc* wc);

/* Zeroed, page-aligned memory that always takes the fast path, and that registering never has to move. A forked child
 * gets a private copy. Regions over it may outlive roced_free, which ignores NULL. */
void* roced_alloc(size_t size);
int roced_free(void* memory);

#ifdef __cplusplus
}
#endif

#endif
