// A key outlives its buffer, and the address is used again. An access through the key may reach the old pages, or be
// refused. It never reaches the new ones.
#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <malloc.h>
#include <sys/shm.h>

#include <array>
#include <map>
#include <thread>
#include <tuple>

#include "tests/system/ordinary/scene.h"

namespace roced::ordinary {
namespace {

constexpr uint8_t kNextOwner = 0x33;

bool done_or_refused(ibv_wc_status status) { return status == kOk || status == IBV_WC_REM_ACCESS_ERR; }
// Some devices report a receive buffer that they cannot write as an error of the QP.
bool done_or_failed(ibv_wc_status status) {
  return status == kOk || status == IBV_WC_LOC_PROT_ERR || status == IBV_WC_LOC_QP_OP_ERR;
}

// `stale` has the old key and addresses, where the next owner's memory is by now.
void check_next_owner_is_spared(const Scene& scene, const Range& stale) {
  const auto spared = [&] { return all_are(stale.bytes, kNextOwner); };
  fill(stale.bytes, kNextOwner);
  for (const Range& part : {stale.first(200), stale.part(stale.size() - 8, 8), stale}) {
    const Bytes theirs = fill(scene.peer_bytes(part.size()), 9);
    WANT(done_or_refused(scene.peer_runs(kRead, part)) && none_is(theirs, kNextOwner));
    WANT(done_or_failed(scene.sends(part)) && none_is(theirs, kNextOwner));
    NEED(done_or_refused(scene.peer_writes(part, 9)) && spared());
    NEED(done_or_failed(scene.receives(part)) && spared());
    NEED(done_or_failed(scene.reads_into(part)) && spared());
  }
  const Range word = stale.part(-address_of(stale.bytes.data()) % 8, 8);
  WANT(done_or_refused(scene.peer_runs(kFetchAdd, word)) && spared());
}

void unmap(Bytes bytes) { NEED(munmap(bytes.data(), bytes.size()) == 0); }

void move_pages(Bytes from, Bytes to, int flags = 0) {
  NEED(mremap(from.data(), from.size(), to.size(), MREMAP_MAYMOVE | MREMAP_FIXED | flags, to.data()) == to.data());
}

void attach_segment(Bytes at, int flags) {
  const int id = shmget(IPC_PRIVATE, at.size(), 0600);
  const void* attached = shmat(id, at.data(), flags);
  NEED(shmctl(id, IPC_RMID, nullptr) == 0 && attached == at.data());
}

// Each puts new pages in place of the old.
const std::map<std::string, std::function<void(Bytes)>> kReplacements{
    {"munmap", [](Bytes old) { unmap(old), map_at(old, 0); }},
    {"munmap of an odd length", [](Bytes old) { unmap(old.first(old.size() - kPage + 1)), map_at(old, 0); }},
    {"syscall", [](Bytes old) { NEED(syscall(SYS_munmap, old.data(), old.size()) == 0), map_at(old, 0); }},
    {"MAP_FIXED",
     [](Bytes old) { NEED(mmap(old.data(), old.size(), kReadWrite, kAnonymous | MAP_FIXED, -1, 0) == old.data()); }},
    {"mmap64",
     [](Bytes old) { NEED(mmap64(old.data(), old.size(), kReadWrite, kAnonymous | MAP_FIXED, -1, 0) == old.data()); }},
    {"mremap away", [](Bytes old) { move_pages(old, unused_range(old.size())), map_at(old, 0); }},
    {"mremap onto", [](Bytes old) { move_pages(private_pages(old.size(), 0), old); }},
    {"SHM_REMAP", [](Bytes old) { attach_segment(old, SHM_REMAP); }},
    {"MADV_DONTNEED", [](Bytes old) { NEED(madvise(old.data(), old.size(), MADV_DONTNEED) == 0); }},
    {"MREMAP_DONTUNMAP", [](Bytes old) { move_pages(old, unused_range(old.size()), MREMAP_DONTUNMAP); }},
};

// The region starts and ends inside a page. The whole of it is replaced, then another's middle, and another's ends.
void check_replacement(const Run& run) {
  Scene scene(run);
  const auto& replace = kReplacements.at(run.variant);
  for (const auto& [first, count] : {std::pair<size_t, size_t>{0, 32}, {5, 3}, {0, 1}, {31, 1}}) {
    note("on " + std::to_string(count) + " pages from " + std::to_string(first));
    const Bytes bytes = scene.allocate(1), gone = pages_of(bytes, first, count);
    const Region region = scene.enroll(bytes.subspan(100, kSize - 200));
    NEED(scene.write_lands(region, 2));
    replace(gone);
    const Bytes stale(std::max(gone.begin(), region.bytes.begin()), std::min(gone.end(), region.bytes.end()));
    check_next_owner_is_spared(scene, region.at(stale));
    WANT(done_or_refused(scene.peer_writes(region, 2)) && all_are(stale, kNextOwner));
    for (const Bytes rest : {Bytes(region.bytes.begin(), stale.begin()), Bytes(stale.end(), region.bytes.end())}) {
      if (!rest.empty()) WANT(all_are(rest, 2) && scene.works(region.at(rest), 4));
    }
    region.deregister();
    WANT(all_are(stale, kNextOwner));
  }
}

CASE("an old key spares the next owner", kOneThread | kThreaded | kThreadAfter | kFiles,
     {"munmap", "munmap of an odd length", "syscall", "MAP_FIXED", "mmap64", "mremap away", "mremap onto",
      "SHM_REMAP"}) {
  check_replacement(run);
}

CASE("an old key spares fresh pages of the same mapping", kPrivatePages, {"MADV_DONTNEED", "MREMAP_DONTUNMAP"}) {
  check_replacement(run);
}

CASE("an old key spares the next owner when that registers too", kPages) {
  Scene scene(run);
  const Region old = scene.enroll(scene.allocate(1));
  unmap(old.bytes);
  const Region next = scene.enroll(map_at(old.bytes, 0));
  check_next_owner_is_spared(scene, old);
  WANT(scene.works(next, 4));
  old.deregister();
  WANT(scene.read_gives(next, 4) && scene.works(next, 5));
}

CASE("an old key spares what follows a mapping that has shrunk", kPages) {
  Scene scene(run);
  const Region region = scene.enroll(scene.allocate(1));
  NEED(mremap(region.bytes.data(), kSize, kSize / 2, 0) == region.bytes.data());
  check_next_owner_is_spared(scene, region.at(map_at(region.bytes.last(kSize / 2), 0)));
  WANT(scene.works(region.first(kSize / 2), 2));
}

CASE("a call that fails costs a key nothing", kPages) {
  Scene scene(run);
  const Region region = scene.enroll(scene.allocate(1));
  uint8_t* start = region.bytes.data();
  NEED(munmap(start + 1, kPage) != 0 && madvise(start + 1, kPage, MADV_DONTNEED) != 0);
  NEED(mmap(start, kSize, kReadWrite, kAnonymous | MAP_FIXED_NOREPLACE, -1, 0) == MAP_FAILED);
  NEED(mmap(start, kSize, kReadWrite, MAP_SHARED | MAP_FIXED, -1, 0) == MAP_FAILED);
  NEED(mremap(start, kPage, 2 * kPage, 0) == MAP_FAILED);
  WANT(scene.read_gives(region, 1) && scene.works(region, 2));
}

CASE("memory that moves while registered keeps its bytes", kPages) {
  Scene scene(run);
  const Region region = scene.enroll(scene.allocate(1));
  NEED(scene.write_lands(region, 2));
  const Bytes moved = unused_range(kSize);
  move_pages(region.bytes, moved);
  WANT(all_are(moved, 2));
  const ibv_wc_status status = scene.peer_writes(region, 3);
  WANT(done_or_refused(status) && all_are(moved, status == kOk ? 3 : 2));
  const Region again = scene.enroll(moved);
  WANT(scene.works(again, 4));
  region.deregister();
  WANT(scene.read_gives(again, 4));
}

CASE("a receive spares the next owner of its buffer", kPages, {"posted", "arrived"}) {
  Scene scene(run);
  const Region region = scene.enroll(scene.allocate(1));
  const Range message = scene.scratch.first(200);
  scene.own.receive({region.first(200)});
  if (run.variant == "arrived") NEED(scene.peer.run(kSend, message) == kOk);
  unmap(region.bytes);
  map_at(region.bytes, kNextOwner);
  if (run.variant == "posted") scene.peer.post(kSend, message);
  WANT(done_or_failed(scene.own.received()) && all_are(region.bytes, kNextOwner));
}

CASE("an old key spares what follows a detached segment", kOneThread | kThreaded) {
  Scene scene(run);
  const Bytes bytes = unused_range(kSize);
  attach_segment(bytes, 0);
  const Region region = scene.enroll(bytes);
  NEED(scene.works(region, 2) && shmdt(bytes.data()) == 0);
  check_next_owner_is_spared(scene, region.at(map_at(bytes, 0)));
}

Bytes whole_pages_in(Bytes bytes) {
  const Bytes aligned = bytes.subspan(-address_of(bytes.data()) % kPage);
  return aligned.first(aligned.size() / kPage * kPage);
}

CASE("an old key spares what follows a large allocation", kPrivatePages, {"free", "delete", "realloc", "shrink"}) {
  Scene scene(run);
  NEED(mallopt(M_MMAP_THRESHOLD, kSize) == 1 && mallopt(M_TOP_PAD, 0) == 1);
  malloc_trim(0);
  constexpr size_t kLarge = 8 * kSize;
  void* chunk = run.variant == "delete" ? operator new(kLarge) : std::malloc(kLarge);
  const Region region = scene.enroll(fill({static_cast<uint8_t*>(chunk), kLarge}, 1));
  const Bytes pages = whole_pages_in(region.bytes).last(kSize);
  NEED(scene.write_lands(region.at(pages), 1));
  if (run.variant == "free") std::free(chunk);
  if (run.variant == "delete") operator delete(chunk);
  if (run.variant == "shrink") {
    NEED(std::realloc(chunk, kSize) == region.bytes.data());
    WANT(scene.works(region.first(kSize), 2));
  }
  if (run.variant == "realloc") {
    // A mapping just after it, which may be there already, keeps it from growing in place.
    std::ignore = mmap(pages.data() + kSize + kPage, kPage, PROT_NONE, kAnonymous | MAP_FIXED_NOREPLACE, -1, 0);
    auto* grown = static_cast<uint8_t*>(std::realloc(chunk, 64 * kLarge));
    NEED(grown != nullptr && grown != region.bytes.data() && all_are({grown, kLarge}, 1));
  }
  check_next_owner_is_spared(scene, region.at(map_at(pages, 0)));
}

CASE("a key of a small allocation outlives its neighbours", kOneThread | kThreaded) {
  Scene scene(run);
  void* before = std::malloc(2000);
  const Region region = scene.enroll({static_cast<uint8_t*>(std::malloc(1000)), 1000});
  void* after = std::malloc(60'000);
  std::free(before);
  std::free(std::realloc(after, 100'000));
  malloc_trim(0);
  WANT(scene.works(region, 2));
}

CASE("an old key spares a heap that has shrunk and grown again", kPrivatePages,
     {"sbrk", "brk", "free", "malloc_trim"}) {
  Scene scene(run);
  const bool through_malloc = !run.variant.ends_with("brk");
  constexpr size_t kLarge = 8 * kSize;
  NEED(mallopt(M_MMAP_MAX, 0) == 1 && mallopt(M_TRIM_THRESHOLD, run.variant == "free" ? kSize : 1 << 30) == 1);
  void* room = std::malloc(kLarge / 2);  // for what registering allocates, so that the buffer stays on top
  const auto grow = [&](size_t size) { return static_cast<uint8_t*>(through_malloc ? std::malloc(size) : sbrk(size)); };
  uint8_t* start = grow(kLarge);
  std::free(room);
  const Bytes pages = whole_pages_in({start, kLarge}).last(kSize);
  const Region region = scene.enroll(pages);
  NEED(scene.write_lands(region, 2));
  if (run.variant == "sbrk") sbrk(-kLarge);
  if (run.variant == "brk") NEED(brk(start) == 0);
  if (through_malloc) std::free(start);
  if (run.variant == "malloc_trim") malloc_trim(0);
  NEED(!is_mapped(pages.data()));
  const uint8_t* again = grow(2 * kLarge);
  NEED(again <= pages.data() && pages.data() + kSize <= again + 2 * kLarge);
  check_next_owner_is_spared(scene, region);
}

// A NIC keeps the old pages. Zeroes in their place would be a silent wrong result.
// The first call leaves room behind the block.
CASE("a key outlives a realloc in place", kOneThread | kThreaded, {"grow", "shrink"}) {
  constexpr size_t kBlock = 1 << 20;
  Scene scene(run);
  auto* block = static_cast<uint8_t*>(std::realloc(std::malloc(8 * kBlock), kBlock));
  const uintptr_t before = address_of(block);
  const Region region = scene.enroll({block, kSize});
  void* after = std::realloc(block, run.variant == "grow" ? kBlock + 4 * kPage : kBlock / 2);
  NEED(address_of(after) == before);
  WANT(scene.works(region, 5));
  std::free(after);
}

Bytes page_of(const void* address) { return {reinterpret_cast<uint8_t*>(address_of(address) / kPage * kPage), kPage}; }

// libc keeps only stacks that are smaller than this one.
CASE("an old key spares what follows a thread's stack", kOneThread | kThreaded) {
  static Scene scene(run);
  static Region stale;
  const auto body = [](void* /*unused*/) -> void* {
    std::array<uint8_t, 2 * kPage> buffer{};
    stale = scene.enroll(page_of(&buffer[kPage]));
    return nullptr;
  };
  pthread_attr_t large{};
  pthread_t thread{};
  NEED(pthread_attr_init(&large) == 0 && pthread_attr_setstacksize(&large, 64 << 20) == 0);
  NEED(pthread_create(&thread, &large, body, nullptr) == 0 && pthread_join(thread, nullptr) == 0);
  map_at(stale.bytes, 0);
  check_next_owner_is_spared(scene, stale);
}

// A thread's heap grows by mappings of 64 MiB, and libc drops each when it is empty.
CASE("an old key spares what follows a thread's heap", kOneThread) {
  Scene scene(run);
  std::vector<void*> blocks(1500);
  std::thread([&] {
    for (void*& block : blocks) block = std::malloc(100'000);
  }).join();
  // Registering allocates too, which in that thread would keep the last mapping in use.
  const Region stale = scene.enroll(page_of(static_cast<uint8_t*>(blocks.back()) + kPage));
  for (void* block : blocks) std::free(block);
  map_at(stale.bytes, 0);
  check_next_owner_is_spared(scene, stale);
}

CASE("an old key spares what follows a library", kOneThread | kThreaded) {
  const Scene scene(run);
  void* library = dlopen(LIBRESOLV_SO, RTLD_NOW);
  NEED(library != nullptr);
  const Region stale = scene.own.enroll(page_of(dlsym(library, "inet_net_pton")), IBV_ACCESS_REMOTE_READ);
  NEED(scene.peer_runs(kRead, stale) == kOk && dlclose(library) == 0);
  map_at(stale.bytes, kNextOwner);
  WANT(scene.peer_runs(kRead, stale) == IBV_WC_REM_ACCESS_ERR || !all_are(scene.peer_bytes(kPage), kNextOwner));
}

// Soft-RoCE and a NIC still have the pages.
CASE("memory that has gone unseen gives a completion, and no signal", kOneThread | kThreaded,
     {"a private file is truncated", "unmapped by instruction"}) {
  Scene scene(run);
  const int file = memfd_create("file", 0);
  const Bytes bytes = unused_range(kSize);
  NEED(ftruncate(file, kSize) == 0);
  NEED(mmap(bytes.data(), kSize, kReadWrite, MAP_PRIVATE | MAP_FIXED_NOREPLACE, file, 0) == bytes.data());
  const Region region = scene.enroll(fill(bytes, 5));
  NEED(run.variant.ends_with("truncated") ? ftruncate(file, 0) == 0
                                          : by_instruction(SYS_munmap, address_of(bytes.data()), kSize, 0, 0, 0) == 0);
  for (const Range& part : {region.first(64), Range(region)}) {
    const ibv_wc_status status = scene.sends(part);
    WANT(status == kOk ? all_are(scene.peer_bytes(part.size()), 5) : status == IBV_WC_LOC_PROT_ERR);
    WANT(done_or_failed(scene.receives(part)) && done_or_failed(scene.reads_into(part)));
    WANT(done_or_refused(scene.peer_runs(kRead, part)) && done_or_refused(scene.peer_writes(part, 9)));
  }
  WANT(done_or_refused(scene.peer_runs(kFetchAdd, region.first(8))));
  WANT(scene.works(scene.enroll(scene.allocate(0)), 1));
}

CASE("a truncated file gives its old bytes or an error", kFiles) {
  Scene scene(run);
  const Region region = scene.enroll(scene.allocate(1));
  NEED(scene.works(region, 2));
  NEED(run.kind == kMemfd ? ftruncate(scene.file, kSize / 2) == 0 : truncate(shm_path().c_str(), kSize / 2) == 0);
  for (const Range& part : {region.part(kSize - 200, 200), region.part(kSize - 8, 8), Range(region)}) {
    const Bytes theirs = fill(scene.peer_bytes(part.size()), 9);
    WANT(scene.peer_runs(kRead, part) != kOk || all_are(theirs, 2));
    WANT(scene.sends(part) != kOk || all_are(theirs, 2));
    WANT(done_or_refused(scene.peer_writes(part, 2)));
    WANT(done_or_failed(scene.receives(part)) && done_or_failed(scene.reads_into(part)));
  }
  const ibv_wc_status status = scene.peer_runs(kFetchAdd, region.part(kSize - 8, 8));
  WANT(status != kOk || all_are(scene.peer_bytes(8), 2));
  WANT(all_are(region.bytes.first(kSize / 2), 2));
  region.deregister();
  WANT(scene.works(scene.enroll(region.bytes.first(kSize / 2)), 3));
}

}  // namespace
}  // namespace roced::ordinary
