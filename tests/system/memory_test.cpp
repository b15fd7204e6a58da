#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/syscall.h>

#include <atomic>
#include <cstring>
#include <map>
#include <thread>

#include "lib/memory/process_maps.h"
#include "tests/support/verbs.h"

namespace roced::test {
namespace {

using ipc::Mapping;

constexpr int kReadWrite = PROT_READ | PROT_WRITE, kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS;

size_t shared_bytes(const void* memory, size_t bytes) {
  size_t total = 0;
  for (const lib::Vma& vma : lib::find_vmas(address_of(memory), address_of(memory) + bytes))
    total += vma.shared ? vma.bytes() : 0;
  return total;
}

Mapping filled(size_t bytes, uint32_t salt = 1) {
  Mapping memory = Mapping::anonymous(bytes);
  std::ranges::copy(pattern(bytes, salt), memory.data());
  return memory;
}

std::span<uint8_t> bytes_of(const Mapping& memory) { return {memory.data(), memory.size()}; }

// A peer's WRITE shows in the memory, and the program's own write shows to a peer's READ.
bool peer_reaches(Link& link, const Buffer& buffer, std::optional<uint64_t> iova = std::nullopt) {
  const Buffer scratch = link.initiator.buffer(buffer.bytes.size()).fill(7);
  const ibv_sge range{iova.value_or(buffer.all().addr), 0, buffer.mr->rkey};
  const bool written = link.a.run(IBV_WR_RDMA_WRITE, {scratch.all()}, range) == IBV_WC_SUCCESS &&
                       std::ranges::equal(buffer.bytes, scratch.bytes);
  buffer.fill(8);
  const bool read = link.a.run(IBV_WR_RDMA_READ, {scratch.all()}, range) == IBV_WC_SUCCESS &&
                    std::ranges::equal(buffer.bytes, scratch.bytes);
  return ibv_dereg_mr(scratch.mr) == 0 && written && read;
}

void check_registers(Link& link, void* memory, size_t bytes) {
  const std::span all(static_cast<uint8_t*>(memory), bytes);
  for (const size_t margin : {0, 13}) {
    std::ranges::copy(pattern(bytes), all.begin());
    const Buffer buffer = link.target.adopt(&all[margin], bytes - 2 * margin);
    REQUIRE_SAME(all, pattern(bytes));
    CHECK(peer_reaches(link, buffer));
    REQUIRE(ibv_dereg_mr(buffer.mr) == 0);
    Bytes expected = pattern(bytes);
    std::ranges::copy(pattern(bytes - 2 * margin, 8), &expected[margin]);
    CHECK_SAME(all, expected);
  }
}

// The library reads ROCED_MEMORY once in each process.
bool holds_with_memory(const char* mode, const std::function<bool()>& body) {
  Daemon::with_one_worker();
  return Child([&] {
           become_ordinary_user();
           setenv("ROCED_MEMORY", mode, 1);
           return body();
         })
      .succeeded();
}

// This process has had threads, so moving its pages in and out needs write protection of shared memory. False, after
// skipping the test, on a kernel without that.
bool can_move_pages() {
  const ipc::Fd faults(static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY)));
  uffdio_api api{UFFD_API, 0, 0};
  if (faults && ioctl(faults.get(), UFFDIO_API, &api) == 0 && (api.features & UFFD_FEATURE_WP_HUGETLBFS_SHMEM) != 0)
    return true;
  skip("moving pages under threads needs Linux 5.19, or on Arm 6.10");
  return false;
}

TEST_CASE_METHOD(Link, "any memory can be registered") {
  constexpr size_t kSize = 5 * kPage;
  SECTION("heap") { check_registers(*this, Bytes(kSize).data(), kSize); }
  SECTION("a few bytes of heap") { check_registers(*this, Bytes(40).data(), 40); }
  SECTION("stack") { check_registers(*this, std::array<uint8_t, kSize>().data(), kSize); }
  SECTION("another thread's own stack") {
    std::thread([&] { check_registers(*this, std::array<uint8_t, 20 * kSize>().data(), 20 * kSize); }).join();
  }
  SECTION("static") {
    static std::array<uint8_t, kSize> zeroed, initialised{1};
    check_registers(*this, zeroed.data(), kSize);
    check_registers(*this, initialised.data(), kSize);
  }
  SECTION("System V shared memory") {
    const int id = shmget(IPC_PRIVATE, kSize, 0600);
    void *one = shmat(id, nullptr, 0), *other = shmat(id, nullptr, 0);
    shmctl(id, IPC_RMID, nullptr);
    check_registers(*this, one, kSize);
    CHECK(std::memcmp(one, other, kSize) == 0);
    shmdt(one);
    shmdt(other);
  }
  SECTION("a file") {
    const TemporaryDirectory directory;
    const ipc::Fd file(open((directory / "file").c_str(), O_RDWR | O_CREAT, 0600));
    REQUIRE(ftruncate(file.get(), kSize) == 0);
    const bool shared = GENERATE(true, false);
    void* memory = mmap(nullptr, kSize, kReadWrite, shared ? MAP_SHARED : MAP_PRIVATE, file.get(), 0);
    check_registers(*this, memory, kSize);
    Bytes stored(kSize);
    REQUIRE(pread(file.get(), stored.data(), kSize, 0) == kSize);
    CHECK((shared ? std::memcmp(stored.data(), memory, kSize) == 0 : all_equal(stored, 0)));
    munmap(memory, kSize);
  }
  SECTION("hugetlb") {
    void* memory = mmap(nullptr, 2 << 20, kReadWrite, kAnonymous | MAP_HUGETLB, -1, 0);
    if (memory == MAP_FAILED) return skip("there are no huge pages; raise vm.nr_overcommit_hugepages");
    check_registers(*this, memory, 2 << 20);
    munmap(memory, 2 << 20);
  }
  SECTION("a patchwork of private and shared mappings") {
    const Mapping memory = Mapping::anonymous(100 * kPage);
    for (size_t page = 1; page < 100; page += 2) {
      REQUIRE(mmap(memory.data() + page * kPage, kPage, kReadWrite, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) !=
              MAP_FAILED);
    }
    check_registers(*this, memory.data(), memory.size());
  }
  SECTION("read-only, for reading") {
    const Mapping memory = filled(kPage, 3);
    mprotect(memory.data(), kPage, PROT_READ);
    CHECK(a.run(IBV_WR_RDMA_READ, {local.sge(0, kPage)}, target.adopt(memory.data(), kPage, kRemoteRead).all()) ==
          IBV_WC_SUCCESS);
    CHECK_SAME(local.part(0, kPage), pattern(kPage, 3));
  }
  SECTION("with an iova, or zero-based") {
    const std::span bytes = remote.part(100, 5000);
    CHECK(peer_reaches(*this, {bytes, ibv_reg_mr_iova(target.pd, bytes.data(), 5000, 0xABC00001, kEverything)},
                       0xABC00001));
    CHECK(peer_reaches(*this, target.adopt(bytes.data(), 5000, kEverything | IBV_ACCESS_ZERO_BASED), 0));
  }
}

TEST_CASE("by default no page is moved, and with ROCED_MEMORY=move whole pages are while a region covers them") {
  const auto [mode, pages] = GENERATE(table<const char*, size_t>({{"auto", 0}, {"move", 8}}));
  if (pages != 0 && !can_move_pages()) return;
  CHECK(holds_with_memory(mode, [moved = pages * kPage] {
    Link link;
    const Mapping memory = filled(10 * kPage);
    const auto shared = [&] { return shared_bytes(memory.data(), memory.size()); };
    // The first's end pages are copied, and stay put. Pages that moved together go back together.
    const Buffer first = link.target.adopt(memory.data() + 1, 6 * kPage),
                 second = link.target.adopt(memory.data() + 4 * kPage, 6 * kPage);
    return shared() == moved && peer_reaches(link, first) && ibv_dereg_mr(first.mr) == 0 && shared() == moved &&
           peer_reaches(link, second) && ibv_dereg_mr(second.mr) == 0 && shared() == 0 &&
           madvise(memory.data(), memory.size(), MADV_DONTNEED) == 0 && all_equal(bytes_of(memory), 0);
  }));
}

bool overlapping_regions_agree(Random& random) {
  Link link;
  const Mapping memory = filled(64 * kPage);
  Bytes expected = pattern(memory.size());
  std::vector<Buffer> live;
  for (int step = 0; step < 1000; step++) {
    const size_t grain = random.one_in(2) ? kPage : 1, offset = random.below(memory.size() / grain) * grain;
    const size_t length = std::min(memory.size() - offset, (1 + random.below(16 * kPage / grain)) * grain);
    live.push_back((random.one_in(3) ? link.initiator : link.target).adopt(memory.data() + offset, length));
    if (const Buffer& buffer = random.pick(live); buffer.mr->context == link.target.context) {
      const size_t at = random.below(buffer.bytes.size()), count = std::min(buffer.bytes.size() - at, 2 * kPage);
      if (link.a.run(IBV_WR_RDMA_WRITE, {link.local.fill(step).sge(0, count)}, buffer.sge(at, 0)) != kOk) return false;
      std::ranges::copy(link.local.part(0, count), &expected[&buffer.bytes[at] - memory.data()]);
    }
    for (const size_t keep = random.below(12); live.size() > keep; live.pop_back()) {
      std::swap(random.pick(live), live.back());
      if (ibv_dereg_mr(live.back().mr) != 0) return false;
    }
    if (first_difference(bytes_of(memory), expected) != -1) return false;
  }
  for (const Buffer& buffer : live) ibv_dereg_mr(buffer.mr);
  return shared_bytes(memory.data(), memory.size()) == 0;
}

TEST_CASE("random overlapping regions, on two devices, all see the same bytes") {
  Random random;
  const std::string mode = GENERATE("auto", "move");
  if (mode == "move" && !can_move_pages()) return;
  CHECK(holds_with_memory(mode.c_str(), [&] { return overlapping_regions_agree(random); }));
}

// One thread counts in every page, and another has the kernel write there, while this one registers and deregisters.
// Returns how often the pages were moved, or -1 if a write was lost or failed.
int register_under_writers(const Device& device, bool with_system_calls) {
  constexpr size_t kPages = 64;
  const Mapping memory = Mapping::anonymous(kPages * kPage);
  const auto cell = [&](size_t page) { return reinterpret_cast<volatile uint64_t*>(memory.data() + page * kPage); };
  std::atomic<bool> harmed = false;
  int moves = 0;
  const std::jthread counter([&](const std::stop_token& stop) {
    for (uint64_t round = 0; !stop.stop_requested(); round++) {
      for (size_t page = 0; page < kPages; page++) {
        if (*cell(page) != round) harmed = true;
        *cell(page) = round + 1;
      }
    }
  });
  const std::jthread reader([&](const std::stop_token& stop) {
    const ipc::Fd zeroes(open("/dev/zero", O_RDONLY));
    for (size_t page = 0; with_system_calls && !stop.stop_requested(); page = (page + 1) % kPages) {
      cell(page)[1] = 1;
      if (read(zeroes.get(), memory.data() + page * kPage + 8, 8) != 8 || cell(page)[1] != 0) harmed = true;
    }
  });
  while (*cell(0) == 0) std::this_thread::yield();
  for (int round = 0; round < 150; round++) {
    ibv_mr* region = device.adopt(memory.data(), memory.size()).mr;
    moves += shared_bytes(memory.data(), memory.size()) != 0 ? 1 : 0;
    if (ibv_dereg_mr(region) != 0 || shared_bytes(memory.data(), memory.size()) != 0) harmed = true;
  }
  return harmed ? -1 : moves;
}

TEST_CASE("registering loses no write of another thread") {
  CHECK(holds_with_memory("auto", [] { return register_under_writers(Device(0), true) == 0; }));
  if (!can_move_pages()) return;
  CHECK(holds_with_memory("move", [] { return register_under_writers(Device(0), false) == 150; }));
}

std::string path_of(const Link& link, const Buffer& buffer) {
  const auto entry =
      nlohmann::json::parse(link.daemon.roce("keys explain --json " + std::to_string(buffer.mr->rkey)).text)["entry"];
  return entry["path"].get<std::string>() + ": " + entry["path_reason"].get<std::string>();
}

TEST_CASE("roce keys says which path each region takes, and why") {
  const std::string mode = GENERATE("auto", "copy", "move");
  if (mode == "move" && !can_move_pages()) return;
  CAPTURE(mode);
  CHECK(holds_with_memory(mode.c_str(), [&] {
    const Link link;
    bool good = true;
    const auto expect = [&](void* memory, size_t bytes, const std::string& start) {
      const std::string path = path_of(link, link.target.adopt(memory, bytes));
      if (!path.starts_with(start)) std::printf("expected '%s', not '%s'\n", start.c_str(), path.c_str());
      good &= path.starts_with(start);
    };
    const auto unless_copying = [&](const char* path) {
      return mode == "copy" ? "copied: ROCED_MEMORY is copy, or --check is on" : path;
    };
    const auto if_moving = [&](const char* path) { return mode == "move" ? path : "copied: it is private memory"; };
    const Mapping pages = Mapping::anonymous(10 * kPage);
    const ipc::Fd file = ipc::make_sealed_memory("file", kPage);
    expect(pages.data(), kPage, if_moving("mapped: its private pages were moved"));
    expect(pages.data() + 2 * kPage + 1, 3 * kPage, if_moving("mixed: only whole pages"));
    expect(pages.data() + 2 * kPage, kPage, if_moving("copied: only whole pages"));
    expect(roced_alloc(kPage), kPage, "mapped: it is from roced_alloc");
    expect(Mapping::shared(file.get(), kPage).release(), kPage, unless_copying("mapped: it is a shared file"));
    expect(mmap(nullptr, kPage, kReadWrite, MAP_SHARED | MAP_ANONYMOUS, -1, 0), kPage,
           unless_copying("copied: it is shared, but"));
    return good && link.daemon.roce("keys").text.find("4096 bytes on the copied path: ") != std::string::npos;
  }));
}

TEST_CASE_METHOD(Link, "secret memory, which a NIC could not pin, is refused when it is registered") {
  const ipc::Fd secret(static_cast<int>(syscall(SYS_memfd_secret, 0)));
  if (!secret) return skip("this kernel has no secret memory");
  REQUIRE(ftruncate(secret.get(), kPage) == 0);
  const Mapping memory = Mapping::shared(secret.get(), kPage);
  memory.data()[0] = 1;
  CHECK(ibv_reg_mr(target.pd, memory.data(), kPage, kEverything) == nullptr);
  CHECK(errno == EFAULT);
}

TEST_CASE_METHOD(Link, "a forked child gets its own copy, as of the fork") {
  void* allocated = roced_alloc(2 * kPage);
  const Buffer buffer = GENERATE(false, true) ? target.adopt(allocated, 2 * kPage) : remote;
  buffer.fill(1);
  const ipc::Fd flag_memory = ipc::make_sealed_memory("flag", kPage);
  const Mapping flag = Mapping::shared(flag_memory.get(), kPage);
  Child child([&] {
    eventually([&] { return std::atomic_ref(*flag.data()) != 0; });
    const bool own = std::ranges::equal(buffer.bytes, pattern(buffer.bytes.size(), 1));
    // Its parent's objects are out of its reach, but it can start afresh on the same memory.
    const bool refused = a.post(IBV_WR_SEND, {}) == EIO && ibv_alloc_pd(target.context) == nullptr;
    ibv_dereg_mr(buffer.mr);
    Link fresh;
    const bool works = peer_reaches(fresh, fresh.target.adopt(buffer.bytes.data(), buffer.bytes.size()));
    buffer.fill(3);
    return own && refused && works && roced_free(allocated) == 0;
  });
  buffer.fill(2);
  std::atomic_ref(*flag.data()) = 1;
  CHECK(child.succeeded());
  CHECK_SAME(buffer.bytes, pattern(buffer.bytes.size(), 2));
  CHECK(peer_reaches(*this, buffer));
  CHECK(roced_free(allocated) == 0);
}

// Each is given four moved pages, at the start of sixteen.
const std::map<std::string, bool (*)(Link&, const Buffer&)> kChangesToMovedPages{
    {"unmap and reuse: the old key keeps the old pages, as on a NIC",
     [](Link& link, const Buffer& old) {
       void* memory = mmap(old.bytes.data(), 4 * kPage, kReadWrite, kAnonymous | MAP_FIXED, -1, 0);
       const Buffer fresh = link.target.adopt(memory, 4 * kPage).fill(5);
       return link.a.run(IBV_WR_RDMA_WRITE, {link.local.all()}, old.all()) == kOk && ibv_dereg_mr(old.mr) == 0 &&
              std::ranges::equal(fresh.bytes, pattern(4 * kPage, 5)) && peer_reaches(link, fresh) &&
              ibv_dereg_mr(fresh.mr) == 0;
     }},
    {"unmap a part: it stays unmapped",
     [](Link& /*link*/, const Buffer& old) {
       uint8_t* hole = &old.bytes[kPage];
       return munmap(hole, kPage) == 0 && ibv_dereg_mr(old.mr) == 0 &&
              lib::find_vmas(address_of(hole), address_of(hole) + kPage).empty() &&
              std::ranges::equal(old.bytes.last(2 * kPage),
                                 std::span<const uint8_t>(pattern(4 * kPage)).last(2 * kPage));
     }},
    {"discard",
     [](Link& /*link*/, const Buffer& old) {
       return madvise(old.bytes.data(), kPage, MADV_DONTNEED) == 0 && all_equal(old.part(0, kPage), 0) &&
              ibv_dereg_mr(old.mr) == 0 && all_equal(old.part(0, kPage), 0);
     }},
    {"move and grow",
     [](Link& /*link*/, const Buffer& old) {
       uint8_t* moved = old.bytes.data() + 8 * kPage;
       if (mremap(old.bytes.data(), 4 * kPage, 6 * kPage, MREMAP_MAYMOVE | MREMAP_FIXED, moved) != moved) return false;
       const bool blank = all_equal({moved + 4 * kPage, 2 * kPage}, 0);
       moved[5 * kPage] = 9;
       return blank && ibv_dereg_mr(old.mr) == 0 && moved[5 * kPage] == 9 &&
              std::ranges::equal(std::span(moved, 4 * kPage), pattern(4 * kPage));
     }},
    {"protect",
     [](Link& /*link*/, const Buffer& old) {
       uint8_t* memory = old.bytes.data();
       return mprotect(memory, kPage, PROT_NONE) == 0 && ibv_dereg_mr(old.mr) == 0 &&
              lib::find_vmas(address_of(memory), address_of(memory) + 1).at(0).protection == PROT_NONE &&
              mprotect(memory, kPage, kReadWrite) == 0 && std::ranges::equal(old.bytes, pattern(4 * kPage));
     }},
    {"fork", [](Link& link, const Buffer& old) {
       const bool own =
           Child([&] { return std::ranges::equal(old.bytes, pattern(4 * kPage)) && (old.fill(3), true); }).succeeded();
       return own && std::ranges::equal(old.bytes, pattern(4 * kPage)) && peer_reaches(link, old) &&
              ibv_dereg_mr(old.mr) == 0;
     }}};

TEST_CASE("the program may change the mappings of moved pages before it deregisters") {
  if (!can_move_pages()) return;
  for (const auto& change : kChangesToMovedPages) {
    INFO(change.first);
    CHECK(holds_with_memory("move", [&] {
      Link link;
      const Mapping area = filled(16 * kPage);
      const Buffer old = link.target.adopt(area.data(), 4 * kPage);
      return shared_bytes(area.data(), area.size()) == 4 * kPage && change.second(link, old) &&
             shared_bytes(area.data(), area.size()) == 0;
    }));
  }
}

TEST_CASE_METHOD(Link, "copied memory that has been unmapped gives an access error") {
  void* memory = mmap(nullptr, kPage, kReadWrite, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  const Buffer gone = target.adopt(memory, kPage);
  munmap(memory, kPage);
  check_access_error(IBV_WR_RDMA_WRITE, gone.sge(0, 8));
  CHECK_THAT(daemon.roce("keys explain " + std::to_string(gone.mr->rkey)).text, Catch::Contains("unmapped the memory"));
}

TEST_CASE_METHOD(Link, "roced_alloc gives memory that is shared from the start, whatever part is registered") {
  auto* memory = static_cast<uint8_t*>(roced_alloc(3 * kPage));
  CHECK(all_equal({memory, 3 * kPage}, 0));
  const Buffer part = target.adopt(memory + 5, 100);
  CHECK(peer_reaches(*this, part));
  CHECK_THAT(daemon.roce("keys explain --json " + std::to_string(part.mr->rkey)).text,
             Catch::Contains("\"mapped_bytes\": 100"));
  CHECK((madvise(memory, kPage, MADV_DONTNEED) == 0 && all_equal({memory, kPage}, 0)));
  CHECK(peer_reaches(*this, part));
  CHECK(roced_free(memory + 1) == EINVAL);
  CHECK(roced_free(memory) == 0);
  CHECK(roced_free(memory) == EINVAL);

  // The region outlives it, and does not reach the next allocation.
  auto* next = static_cast<uint8_t*>(roced_alloc(3 * kPage));
  CHECK(a.run(IBV_WR_RDMA_WRITE, {local.sge(0, 100)}, part.all()) == IBV_WC_SUCCESS);
  CHECK(all_equal({next, 3 * kPage}, 0));
  CHECK(roced_free(next) == 0);
  CHECK(roced_alloc(0) == nullptr);
  CHECK(roced_alloc(SIZE_MAX) == nullptr);
}

TEST_CASE("100,000 live regions fit in default descriptor and mapping limits") {
  constexpr size_t kRegions = 100'000;
  const Daemon daemon("", "prlimit --nofile=1024 " + kRoced);
  const char* mode = GENERATE("auto", "move");
  CHECK(Child([&] {
          setenv("ROCED_MEMORY", mode, 1);
          const rlimit descriptors{1024, 1024};
          setrlimit(RLIMIT_NOFILE, &descriptors);
          Link link(daemon);
          // Every other page, so that each region would need mappings of its own.
          const Mapping memory = Mapping::anonymous(2 * kRegions * kPage);
          std::vector<Buffer> buffers;
          for (size_t i = 0; i < kRegions; i++)
            buffers.push_back(link.target.adopt(memory.data() + 2 * i * kPage, kPage));
          bool good = lib::find_vmas(0, UINTPTR_MAX).size() < 65530 && daemon.count("/objects/keys") == kRegions + 2 &&
                      std::stoi(shell("wc -l </proc/" + std::to_string(daemon.pid()) + "/maps").text) < 65530 &&
                      daemon.roce("keys | wc -l").text == "100003\n";
          for (size_t i = 0; i < kRegions; i += 997) good &= peer_reaches(link, buffers[i]);
          for (const Buffer& buffer : buffers) good &= ibv_dereg_mr(buffer.mr) == 0;
          return good && shared_bytes(memory.data(), memory.size()) == 0;
        }).succeeded());
}

}  // namespace
}  // namespace roced::test
