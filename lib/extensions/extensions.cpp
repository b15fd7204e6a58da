// <roced/verbs.h>, apart from the pool.
#include "ipc/access.h"
#include "lib/objects/send_work.h"

#pragma GCC visibility push(default)
#include <roced/verbs.h>
#pragma GCC visibility pop

using namespace roced;
using namespace roced::lib;

static_assert(ROCED_MAX_SEGMENTS == ipc::kMaxFastSegments);

namespace {

// A scatter list or a page list, seen as segments.
class SegmentList {
 public:
  explicit SegmentList(const roced_mapping& mapping) : mapping_(mapping), pages_(mapping.page_list) {}

  bool is_well_formed() const {
    if (pages_ == nullptr) return mapping_.num_sge == 0 || mapping_.sg_list != nullptr;
    const uint64_t room = uint64_t{pages_->num_pages} * pages_->page_size;
    return mapping_.num_sge == 0 && pages_->pages != nullptr && pages_->num_pages != 0 &&
           pages_->offset < pages_->page_size && pages_->length <= room - pages_->offset;
  }

  uint32_t size() const { return pages_ != nullptr ? pages_->num_pages : mapping_.num_sge; }

  ipc::Sge operator[](uint32_t i) const {
    if (pages_ == nullptr) return {mapping_.sg_list[i].addr, mapping_.sg_list[i].length, mapping_.sg_list[i].lkey};
    const uint64_t page_start = uint64_t{i} * pages_->page_size;
    const uint64_t start = std::max<uint64_t>(page_start, pages_->offset);
    const uint64_t end = std::clamp(pages_->offset + pages_->length, start, page_start + pages_->page_size);
    return {pages_->pages[i] + (start - page_start), static_cast<uint32_t>(end - start), pages_->lkey};
  }

 private:
  const roced_mapping& mapping_;
  const roced_page_list* pages_;
};

// Finds room in the segment ring for the request just staged.
bool reserve_segments(Qp& qp, uint32_t count) {
  const auto fits = [&] {
    return qp.lists.empty() ||
           qp.segments_posted - qp.lists.front().first_segment + count <= qp.shape.segment_ring_size();
  };
  // Looking at the worker's progress costs a cache miss, so it is put off until it matters.
  if (!fits() || qp.lists.size() >= qp.shape.send_depth) {
    const uint32_t completed = qp.sends.completed(), outstanding = qp.sends.posted() - completed;
    while (!qp.lists.empty() && qp.lists.front().request - completed >= outstanding) qp.lists.pop_front();
  }
  if (!fits()) return false;
  qp.lists.push_back({qp.sends.posted(), qp.segments_posted});
  return true;
}

int write_fast_register(Qp& qp, ipc::SendWqe& wqe, ibv_mr& region, uint32_t key, const roced_mapping& mapping) {
  const SegmentList list(mapping);
  if (!list.is_well_formed()) return EINVAL;
  // The daemon refuses a list that is too long by its count alone.
  const uint32_t count = std::min(list.size(), ipc::kMaxFastSegments + 1);
  if (!reserve_segments(qp, count)) return ENOMEM;
  set_remote(wqe, key, mapping.iova);
  wqe.target = region.handle;
  wqe.fast = {qp.segments_posted, count, mapping.access};

  const ipc::SegmentRing ring = qp.shape.segment_ring(qp.memory.get());
  region.length = 0;
  for (uint32_t i = 0; i < count; i++) region.length += (ring.at(qp.segments_posted++) = list[i]).length;
  region.addr = reinterpret_cast<void*>(ipc::base_address(mapping.access, mapping.iova));
  region.lkey = region.rkey = key_with_tag(region.handle, key);
  return 0;
}

}  // namespace

ibv_mr* roced_alloc_mr(ibv_pd* pd, uint32_t max_segments) {
  ROCED_MAY_FAIL(roced_alloc_mr, pd, nullptr);
  if (!is_ours(pd)) return fail(EOPNOTSUPP, nullptr);
  return or_null([&] { return allocate_fast_region(pd, max_segments); });
}

int roced_post_fast_register(ibv_qp* qp, ibv_mr* mr, uint32_t key, const roced_mapping* mapping, uint64_t wr_id,
                             unsigned int send_flags) {
  if (mr == nullptr || mapping == nullptr) return fail(EINVAL);
  if (!is_ours(qp) || !is_ours(mr)) return fail(EOPNOTSUPP);
  return post_one(ipc::call_number("roced_post_fast_register"), Qp::of(qp), ipc::Op::kFastRegister, wr_id, send_flags,
                  [&](ipc::SendWqe& wqe) {
                    // The daemon will refuse a region from ibv_reg_mr, whose fields must then be as they were.
                    ibv_mr scratch = *mr;
                    return write_fast_register(Qp::of(qp), wqe, static_cast<Mr*>(mr)->fast ? *mr : scratch, key,
                                               *mapping);
                  });
}

int roced_post_read_invalidate(ibv_qp* qp, const ibv_sge* sink, uint64_t remote_addr, uint32_t rkey, uint64_t wr_id,
                               unsigned int send_flags) {
  if (sink == nullptr) return fail(EINVAL);
  if (!is_ours(qp) || Qp::of(qp).is_xrc_sender()) return fail(EOPNOTSUPP);  // it has no way to name an SRQ
  return post_one(ipc::call_number("roced_post_read_invalidate"), Qp::of(qp), ipc::Op::kReadInvalidate, wr_id,
                  send_flags, [&](ipc::SendWqe& wqe) {
                    set_remote(wqe, rkey, remote_addr);
                    return set_buffers(Qp::of(qp), wqe, sink, 1);
                  });
}

void* roced_alloc(size_t size) {
  return or_null([&] { return allocate_shared(size); });
}

int roced_free(void* memory) {
  return memory == nullptr ? 0 : errno_of([&] { free_shared(memory); });
}
