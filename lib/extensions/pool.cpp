// The pool of <roced/verbs.h>.
//
// A region yields 255 keys, one for each tag but the one it was allocated with, and is then retired. The device
// picks indexes at random, so the pool remembers those it has retired and turns down a new region that has one.
#include <deque>
#include <unordered_set>

#include "lib/objects/regions.h"

#pragma GCC visibility push(default)
#include <roced/verbs.h>
#pragma GCC visibility pop

using namespace roced;
using namespace roced::lib;

namespace {

bool proves_dead(const ibv_wc* wc, uint32_t key) {
  if (wc == nullptr || wc->status != IBV_WC_SUCCESS || wc->invalidated_rkey != key) return false;
  return wc->opcode == IBV_WC_LOCAL_INV || wc->opcode == IBV_WC_RDMA_READ || (wc->wc_flags & IBV_WC_WITH_INV) != 0;
}

class Pool {
 public:
  Pool(ibv_pd* pd, uint32_t regions, uint32_t max_segments) : pd_(pd), size_(regions), max_segments_(max_segments) {}
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() {
    for (const auto& [region, use] : regions_) ibv_dereg_mr(region);
  }

  // Allocates the regions ahead, so that the first mappings make no system call.
  void fill() {
    while (regions_.size() < size_) add_region();
  }

  bool in_use() {
    const std::lock_guard lock(mutex_);
    return idle_.size() != regions_.size();
  }

  // Fails without throwing in the two cases that a busy program meets all the time.
  ibv_mr* map(ibv_qp* qp, const roced_mapping* mapping, uint64_t wr_id, unsigned flags) {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) {
      if (regions_.size() == size_) return fail(EAGAIN, nullptr);
      add_region();
    }
    ibv_mr* region = idle_.back();
    if (roced_post_fast_register(qp, region, ibv_inc_rkey(region->rkey), mapping, wr_id, flags) != 0) return nullptr;
    idle_.pop_back();
    Use& use = regions_.at(region);
    use = {region->rkey, use.mappings + 1, true};
    mappings_++;
    return region;
  }

  void put(ibv_mr* region, const ibv_wc* wc) {
    const std::lock_guard lock(mutex_);
    const auto found = regions_.find(region);
    ipc::require(found != regions_.end() && found->second.out, EINVAL, "the region is not out of this pool");
    Use& use = found->second;
    if (use.mappings < kTagsPerRegion && (proves_dead(wc, use.key) || revoke(use.key))) {
      use.out = false;
      idle_.push_back(region);
      return;
    }
    const uint32_t index = region->handle;
    if (const int error = ibv_dereg_mr(region); error != 0) throw ipc::Error(error, "the region cannot be retired");
    regions_.erase(found);
    retired_.push_back({index, mappings_});
    retired_indexes_.insert(index);
  }

 private:
  static constexpr uint32_t kTagsPerRegion = 255;
  static constexpr uint64_t kMemory = 1U << 24;

  struct Use {
    uint32_t key = 0, mappings = 0;
    bool out = false;
  };
  struct Retired {
    uint32_t index;
    uint64_t at_mapping;
  };

  // Fails if the registration has not run, and perhaps still will. Then only freeing the region is safe.
  bool revoke(uint32_t key) {
    return errno_of([&] { Context::of(pd_).daemon().call(ipc::InvalidateKey{{}, key}); }) == 0;
  }

  void add_region() {
    for (; !retired_.empty() && mappings_ - retired_.front().at_mapping >= kMemory; retired_.pop_front()) {
      retired_indexes_.erase(retired_.front().index);
    }
    constexpr int kAttempts = 1000;
    for (int attempt = 0; attempt < kAttempts; attempt++) {
      ibv_mr* region = allocate_fast_region(pd_, max_segments_);
      if (!retired_indexes_.contains(region->handle)) {
        regions_.emplace(region, Use{});
        idle_.push_back(region);
        return;
      }
      ibv_dereg_mr(region);
    }
    throw ipc::Error(ENOSPC, "the pool has recently used nearly every key index");
  }

  ibv_pd* pd_;
  uint32_t size_, max_segments_;
  std::mutex mutex_;
  std::unordered_map<ibv_mr*, Use> regions_;
  std::vector<ibv_mr*> idle_;
  uint64_t mappings_ = 0;
  std::deque<Retired> retired_;
  std::unordered_set<uint32_t> retired_indexes_;
};

Pool* pool_of(roced_pool* handle) { return reinterpret_cast<Pool*>(handle); }

}  // namespace

roced_pool* roced_create_pool(ibv_pd* pd, uint32_t regions, uint32_t max_segments) {
  if (!is_ours(pd)) return fail(EOPNOTSUPP, nullptr);
  if (regions == 0 || regions > ipc::kMaxKeys) return fail(EINVAL, nullptr);
  return or_null([&] {
    auto pool = std::make_unique<Pool>(pd, regions, max_segments);
    pool->fill();
    return reinterpret_cast<roced_pool*>(pool.release());
  });
}

int roced_destroy_pool(roced_pool* pool) {
  if (pool_of(pool)->in_use()) return fail(EBUSY);
  delete pool_of(pool);
  return 0;
}

ibv_mr* roced_pool_map(roced_pool* pool, ibv_qp* qp, const roced_mapping* mapping, uint64_t wr_id,
                       unsigned int send_flags) {
  return or_null([&] { return pool_of(pool)->map(qp, mapping, wr_id, send_flags); });
}

int roced_pool_put(roced_pool* pool, ibv_mr* mr, const ibv_wc* wc) {
  return errno_of([&] { pool_of(pool)->put(mr, wc); });
}
