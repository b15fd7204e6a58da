#include "daemon/control/objects/block_pool.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include <numeric>
#include <vector>

#include "ipc/freed_ranges.h"

namespace roced::control {
namespace {

constexpr size_t kSmallestChunk = 1 << 20, kLargestChunk = 64 << 20;
constexpr uint64_t kLargestFile = 1ULL << 46;
const size_t kPageBytes = sysconf(_SC_PAGESIZE);

// The odd extra keeps the hot first lines of many queues out of each other's cache sets.
size_t stride_for(size_t bytes) {
  const size_t size = std::bit_ceil(std::max(bytes, ipc::kIsolated));
  return size < 1024 ? size : size + 5 * ipc::kIsolated;
}

}  // namespace

struct BlockPool::Chunk : std::enable_shared_from_this<Chunk> {
  Chunk(BlockPool& owner, size_t block_stride, size_t bytes, std::optional<uint64_t> place = {})
      : pool(owner), charge(pool.mappings_.take()), stride(block_stride), unused(bytes / stride) {
    std::iota(unused.rbegin(), unused.rend(), 0);
    if (pool.file_) start = place ? *place : pool.take_file_range(bytes);
    memory = pool.file_ ? ipc::Mapping::shared(pool.file_.get(), bytes, start) : ipc::Mapping::anonymous(bytes);
    madvise(memory.data(), bytes, MADV_NOHUGEPAGE);
    pool.chunks_.insert(this);
  }
  Chunk(const Chunk&) = delete;
  Chunk& operator=(const Chunk&) = delete;
  ~Chunk() {
    pool.classes_[stride].with_room.erase(this);
    pool.chunks_.erase(this);
    if (!pool.file_) return;
    zero(0, memory.size());
    pool.unused_ranges_.emplace(memory.size(), start);
  }

  // Whole pages go back to the system. Those of a shared pool are for its client to free: see ipc::FreedRanges.
  void zero(size_t from, size_t to) const {
    if (pool.intact_) return;
    const size_t first = std::min<size_t>(ipc::round_up(from, kPageBytes), to),
                 last = std::max(to - to % kPageBytes, first);
    std::memset(memory.data() + from, 0, first - from);
    std::memset(memory.data() + last, 0, to - last);
    if (first == last) return;
    if (!pool.file_) madvise(memory.data() + first, last - first, MADV_DONTNEED);
    if (pool.freed_) pool.freed_->as<ipc::FreedRanges>().add({start + first, last - first});
  }

  BlockPool& pool;
  Quota::Charge charge;
  size_t stride;
  std::vector<uint32_t> unused;
  uint64_t start = 0;
  ipc::Mapping memory;
};

BlockPool::Block::~Block() {
  if (!chunk_) return;
  SizeClass& size_class = chunk_->pool.classes_[chunk_->stride];
  size_class.blocks--;
  if (chunk_.use_count() == 1) return;
  chunk_->zero(slot_ * chunk_->stride, (slot_ + 1) * chunk_->stride);
  chunk_->unused.push_back(slot_);
  size_class.with_room.insert(chunk_.get());
}

uint8_t* BlockPool::Block::data() const { return chunk_->memory.data() + slot_ * chunk_->stride; }

ipc::Block BlockPool::Block::place() const { return {chunk_->start, chunk_->memory.size(), slot_ * chunk_->stride}; }

BlockPool::BlockPool(Sharing sharing, Quota& bytes, Quota& mappings) : bytes_(bytes), mappings_(mappings) {
  if (sharing == kPrivate) return;
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  file_bytes_ = std::min<uint64_t>(limit.rlim_cur, kLargestFile);
  file_ = ipc::make_sealed_memory("roced-rings", file_bytes_);
  freed_.emplace(take(sizeof(ipc::FreedRanges)));
}

BlockPool::~BlockPool() { leave_intact(); }

BlockPool::Block BlockPool::take(size_t bytes, size_t charged) {
  Quota::Charge charge = bytes_.take(charged);
  const size_t stride = stride_for(bytes);
  SizeClass& size_class = classes_[stride];
  std::shared_ptr<Chunk> chunk =
      size_class.with_room.empty() ? add_chunk(stride) : (*size_class.with_room.begin())->shared_from_this();
  const uint32_t slot = chunk->unused.back();
  chunk->unused.pop_back();
  if (chunk->unused.empty()) size_class.with_room.erase(chunk.get());
  size_class.blocks++;
  return {std::move(chunk), slot, std::move(charge)};
}

// Each new chunk about doubles the room of its class.
std::shared_ptr<BlockPool::Chunk> BlockPool::add_chunk(size_t stride) {
  SizeClass& size_class = classes_[stride];
  const size_t wanted = std::clamp(std::bit_ceil(size_class.blocks * stride), kSmallestChunk, kLargestChunk);
  auto chunk = std::make_shared<Chunk>(*this, stride, std::max<size_t>(wanted, ipc::round_up(stride, kPageBytes)));
  size_class.with_room.insert(chunk.get());
  return chunk;
}

uint64_t BlockPool::take_file_range(size_t bytes) {
  if (const auto range = unused_ranges_.extract(bytes)) return range.mapped();
  ipc::require(bytes <= file_bytes_ - file_used_, EFBIG,
               "the daemon's file size limit (ulimit -f) is too low for shared memory");
  return std::exchange(file_used_, file_used_ + bytes);
}

void BlockPool::save(state::Image& image) const {
  image.put(file_, file_bytes_, file_used_, unused_ranges_, chunks_.size());
  for (const Chunk* chunk : chunks_) image.put(chunk->stride, chunk->memory.size(), chunk->start, chunk->unused);
  if (freed_) freed_->save(image);
}

BlockPool::BlockPool(state::Image& image, Quota& bytes, Quota& mappings)
    : bytes_(bytes), mappings_(mappings), intact_(true) {
  image.carry(file_, file_bytes_, file_used_, unused_ranges_);
  for (auto left = image.get<size_t>(); left != 0; left--) {
    const auto [stride, size, start] = image.get<std::tuple<size_t, size_t, uint64_t>>();
    Chunk& chunk = *(loaded_[start] = std::make_shared<Chunk>(*this, stride, size, start));
    image.carry(chunk.unused);
    if (!chunk.unused.empty()) classes_[stride].with_room.insert(&chunk);
  }
  freed_.emplace(load(image));
}

void BlockPool::Block::save(state::Image& image) const { image.put(chunk_->start, slot_, charge_.amount()); }

BlockPool::Block BlockPool::load(state::Image& image) {
  const auto [start, slot, charged] = image.get<std::tuple<uint64_t, uint32_t, uint64_t>>();
  const std::shared_ptr<Chunk>& chunk = loaded_.at(start);
  classes_[chunk->stride].blocks++;
  return {chunk, slot, bytes_.take(charged)};
}

void BlockPool::claim() {
  loaded_.clear();
  intact_ = false;
}

}  // namespace roced::control
