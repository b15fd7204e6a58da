#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/shm.h>

#include <atomic>
#include <cstring>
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

TEST_CASE_METHOD(Link, "whole pages are shared only while a region covers them") {
  const Mapping memory = filled(10 * kPage);
  const Buffer first = target.adopt(memory.data() + 1, 6 * kPage),
               second = target.adopt(memory.data() + 4 * kPage, 6 * kPage);
  CHECK(shared_bytes(memory.data(), memory.size()) == 8 * kPage);  // the first's end pages are copied, and stay put
  CHECK(peer_reaches(*this, first));
  REQUIRE(ibv_dereg_mr(first.mr) == 0);
  CHECK(shared_bytes(memory.data(), memory.size()) == 8 * kPage);  // pages that moved together go back together
  CHECK(peer_reaches(*this, second));
  REQUIRE(ibv_dereg_mr(second.mr) == 0);
  CHECK(shared_bytes(memory.data(), memory.size()) == 0);
  REQUIRE(madvise(memory.data(), memory.size(), MADV_DONTNEED) == 0);
  CHECK(all_equal(bytes_of(memory), 0));
}

TEST_CASE_METHOD(Link, "random overlapping regions, on two devices, all see the same bytes") {
  Random random;
  const Mapping memory = filled(64 * kPage);
  Bytes expected = pattern(memory.size());
  std::vector<Buffer> live;
  for (int step = 0; step < 1500; step++) {
    const size_t grain = random.one_in(2) ? kPage : 1, offset = random.below(memory.size() / grain) * grain;
    const size_t length = std::min(memory.size() - offset, (1 + random.below(16 * kPage / grain)) * grain);
    live.push_back((random.one_in(3) ? initiator : target).adopt(memory.data() + offset, length));
    if (const Buffer& buffer = random.pick(live); buffer.mr->context == target.context) {
      const size_t at = random.below(buffer.bytes.size()),
                   count = std::min(buffer.bytes.size() - at, local.bytes.size());
      REQUIRE(a.run(IBV_WR_RDMA_WRITE, {local.fill(step).sge(0, count)}, buffer.sge(at, 0)) == IBV_WC_SUCCESS);
      std::ranges::copy(local.part(0, count), &expected[&buffer.bytes[at] - memory.data()]);
    }
    for (const size_t keep = random.below(12); live.size() > keep; live.pop_back()) {
      std::swap(random.pick(live), live.back());
      REQUIRE(ibv_dereg_mr(live.back().mr) == 0);
    }
    REQUIRE_SAME(bytes_of(memory), expected);
  }
  for (const Buffer& buffer : live) ibv_dereg_mr(buffer.mr);
  CHECK(shared_bytes(memory.data(), memory.size()) == 0);
}

// One thread counts in every page, and another has the kernel write there, while this one registers and deregisters.
// Returns how often the pages were moved, or -1 if a write was lost or failed.
int register_under_writers(const Device& device, bool with_system_calls, bool register_first) {
  constexpr size_t kPages = 64;
  const Mapping memory = Mapping::anonymous(kPages * kPage);
  const auto cell = [&](size_t page) { return reinterpret_cast<volatile uint64_t*>(memory.data() + page * kPage); };
  ibv_mr* early = register_first ? device.adopt(memory.data(), memory.size()).mr : nullptr;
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
    ibv_mr* region = early != nullptr ? std::exchange(early, nullptr) : device.adopt(memory.data(), memory.size()).mr;
    moves += shared_bytes(memory.data(), memory.size()) != 0 ? 1 : 0;
    if (ibv_dereg_mr(region) != 0 || shared_bytes(memory.data(), memory.size()) != 0) harmed = true;
  }
  return harmed ? -1 : moves;
}

TEST_CASE("registering loses no write of another thread") {
  Daemon::with_one_worker();
  SECTION("as this user, whose pages stay where they are") {
    CHECK(register_under_writers(Device(0), true, false) == 0);
  }
  SECTION("as an ordinary user, also when the pages were moved before the threads began") {
    CHECK(Child([] {
            become_ordinary_user();
            return register_under_writers(Device(0), true, true) == 0;
          }).succeeded());
  }
  SECTION("with ROCED_MEMORY=move, which moves every time") {
    CHECK(Child([] {
            become_ordinary_user();
            setenv("ROCED_MEMORY", "move", 1);
            return register_under_writers(Device(0), false, false) == 150;
          }).succeeded());
  }
  SECTION("with ROCED_MEMORY=copy, which never moves") {
    CHECK(Child([] {
            setenv("ROCED_MEMORY", "copy", 1);
            Link link;
            return register_under_writers(link.target, true, true) == 0 && peer_reaches(link, link.remote);
          }).succeeded());
  }
}

TEST_CASE("pages that were moved before a thread started read as zeroes after MADV_DONTNEED") {
  Daemon::with_one_worker();
  CHECK(Child([] {
          become_ordinary_user();
          const Device device(0);
          const Mapping memory = filled(4 * kPage);
          ibv_mr* region = device.adopt(memory.data(), memory.size()).mr;
          const std::jthread other(
              [](const std::stop_token& stop) { eventually([&] { return stop.stop_requested(); }); });
          const bool kept = ibv_dereg_mr(region) == 0 && std::ranges::equal(bytes_of(memory), pattern(memory.size()));
          return kept && madvise(memory.data(), memory.size(), MADV_DONTNEED) == 0 && all_equal(bytes_of(memory), 0);
        }).succeeded());
}

std::string path_of(const Link& link, const Buffer& buffer) {
  const auto entry =
      nlohmann::json::parse(link.daemon.roce("keys explain --json " + std::to_string(buffer.mr->rkey)).text)["entry"];
  return entry["path"].get<std::string>() + ": " + entry["path_reason"].get<std::string>();
}

TEST_CASE("roce keys says which path each region takes, and why") {
  Daemon::with_one_worker();
  CHECK(Child([] {
          become_ordinary_user();
          const Link link;
          bool good = true;
          const auto expect = [&](const Buffer& buffer, const std::string& start) {
            const std::string path = path_of(link, buffer);
            if (!path.starts_with(start)) std::printf("expected '%s', not '%s'\n", start.c_str(), path.c_str());
            good &= path.starts_with(start);
          };
          const auto adopt = [&](void* memory, size_t bytes = kPage) { return link.target.adopt(memory, bytes); };
          const Mapping pages = Mapping::anonymous(100 * kPage);
          const ipc::Fd file = ipc::make_sealed_memory("file", kPage);
          const Buffer moved = adopt(pages.data());
          expect(moved, "mapped: its private pages were moved");
          expect(adopt(pages.data() + 2 * kPage + 1, 3 * kPage), "mixed: it has only part of a page");
          expect(adopt(pages.data() + 2 * kPage), "copied: another region already copies it");
          expect(adopt(roced_alloc(kPage)), "mapped: it is from roced_alloc");
          expect(adopt(Mapping::shared(file.get(), kPage).release()), "mapped: it is a shared file");
          expect(adopt(mmap(nullptr, kPage, kReadWrite, MAP_SHARED | MAP_ANONYMOUS, -1, 0)),
                 "copied: it is shared, and");
          madvise(pages.data() + 10 * kPage, kPage, MADV_DONTDUMP);
          expect(adopt(pages.data() + 10 * kPage), "copied: the program has locked, advised");
          const rlimit locked{40 * kPage, 40 * kPage};
          setrlimit(RLIMIT_MEMLOCK, &locked);
          expect(adopt(pages.data() + 50 * kPage, 50 * kPage), "copied: it does not fit the limit on locked memory");
          std::thread([&] { expect(adopt(pages.data() + 12 * kPage), "copied: the program has threads"); }).join();
          expect(moved, "copied: the program has threads");
          return good && link.daemon.roce("keys").text.find("4096 bytes on the copied path: the program has threads") !=
                             std::string::npos;
        }).succeeded());
}

// All the requests are posted first, so that the workers are still busy with them while the pages go back.
TEST_CASE("pages that go back under a live region lose no WRITE and no atomic") {
  const Daemon* daemon = Daemon::with_workers(GENERATE(1, 2));
  if (daemon == nullptr) return;
  CHECK(Child([&] {
          constexpr size_t kWrites = 100, kBytes = 16 * kPage;
          const Link link(*daemon);
          const Buffer source = link.initiator.adopt(roced_alloc(kBytes + 8), kBytes + 8).fill(1);
          for (int round = 0; round < 20; round++) {
            const Mapping memory = Mapping::anonymous(kWrites * kBytes + kPage);
            const Buffer target = link.target.adopt(memory.data(), memory.size());
            if (shared_bytes(memory.data(), memory.size()) != memory.size()) return false;
            for (size_t i = 0; i < kWrites; i++) {
              link.a.post(IBV_WR_RDMA_WRITE, {source.sge(0, kBytes)}, target.sge(i * kBytes, 0));
              ibv_send_wr add{};
              add.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
              add.wr.atomic = {target.sge(kWrites * kBytes, 0).addr, 1, 0, target.mr->rkey};
              link.a.post(add, {source.sge(kBytes, 8)});
            }
            madvise(memory.data(), kPage, MADV_NORMAL);
            bool good = shared_bytes(memory.data(), memory.size()) == 0;
            for (size_t i = 0; i < 2 * kWrites; i++) good &= link.a.sent().status == IBV_WC_SUCCESS;
            for (size_t i = 0; i < kWrites; i++)
              good &= std::ranges::equal(target.part(i * kBytes, kBytes), source.part(0, kBytes));
            if (!good || memory.data()[kWrites * kBytes] != kWrites || ibv_dereg_mr(target.mr) != 0) return false;
          }
          return true;
        }).succeeded());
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

TEST_CASE_METHOD(Link, "the program may change its mappings before it deregisters") {
  const Mapping area = filled(16 * kPage);
  uint8_t* memory = area.data();
  const Buffer old = target.adopt(memory, 4 * kPage);
  SECTION("unmap and reuse: the old key keeps the old pages, as on a NIC") {
    REQUIRE(mmap(memory, 4 * kPage, kReadWrite, kAnonymous | MAP_FIXED, -1, 0) == memory);
    const Buffer fresh = target.adopt(memory, 4 * kPage).fill(5);
    CHECK(a.run(IBV_WR_RDMA_WRITE, {local.all()}, old.all()) == IBV_WC_SUCCESS);
    REQUIRE(ibv_dereg_mr(old.mr) == 0);
    CHECK_SAME(fresh.bytes, pattern(4 * kPage, 5));
    CHECK(peer_reaches(*this, fresh));
    ibv_dereg_mr(fresh.mr);
  }
  SECTION("unmap a part: it stays unmapped") {
    REQUIRE(munmap(memory + kPage, kPage) == 0);
    REQUIRE(ibv_dereg_mr(old.mr) == 0);
    CHECK(lib::find_vmas(address_of(memory) + kPage, address_of(memory) + 2 * kPage).empty());
    CHECK_SAME(old.part(2 * kPage, 2 * kPage), std::span<const uint8_t>(pattern(4 * kPage)).last(2 * kPage));
  }
  SECTION("move and grow") {
    uint8_t* moved = memory + 8 * kPage;
    REQUIRE(mremap(memory, 4 * kPage, 6 * kPage, MREMAP_MAYMOVE | MREMAP_FIXED, moved) == moved);
    CHECK(all_equal({moved + 4 * kPage, 2 * kPage}, 0));
    moved[5 * kPage] = 9;
    REQUIRE(ibv_dereg_mr(old.mr) == 0);
    CHECK_SAME(std::span(moved, 4 * kPage), pattern(4 * kPage));
    CHECK(moved[5 * kPage] == 9);
  }
  SECTION("protect") {
    mprotect(memory, kPage, PROT_NONE);
    REQUIRE(ibv_dereg_mr(old.mr) == 0);
    CHECK(lib::find_vmas(address_of(memory), address_of(memory) + 1).at(0).protection == PROT_NONE);
    mprotect(memory, kPage, kReadWrite);
    CHECK_SAME(old.bytes, pattern(4 * kPage));
  }
  CHECK(shared_bytes(memory, area.size()) == 0);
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
  CHECK(Child([&] {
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
