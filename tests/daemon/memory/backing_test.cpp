#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "daemon/memory/address_space.h"
#include "daemon/memory/client_process.h"
#include "daemon/memory/protection.h"
#include "tests/sim/lone_qp.h"

namespace roced::test {
namespace {

using memory::AtomicOperation;
using memory::Backing;

ipc::Fd own_memory() { return ipc::Fd::checked(open("/proc/self/mem", O_RDWR | O_CLOEXEC), "open"); }

TEST_CASE("a copy of any length to any offset moves its bytes, and no others") {
  const Bytes source = pattern(4200);
  size_t wrong = 0;
  for (size_t length = 0; length <= source.size(); length++) {
    const Bytes exact(source.data(), source.data() + length);  // so ASan sees any overrun
    const size_t offset = length * 7 % 67;
    Bytes target(length + 200, 0xEE), expected = target;
    std::ranges::copy(exact, &expected[offset]);
    memory::copy(&target[offset], length == 0 ? source.data() : exact.data(), length);
    wrong += target == expected ? 0 : 1;
  }
  CHECK(wrong == 0);
}

TEST_CASE("placing any length at any offset moves its bytes, and no others") {
  const bool last = GENERATE(false, true);
  size_t wrong = 0;
  for (size_t length = 0; length <= 300; length++) {
    const Bytes source = pattern(length + 1);
    for (size_t offset = 0; offset < 72; offset++) {
      Bytes target(length + 200, 0xEE), expected = target;
      std::copy_n(source.begin(), length, &expected[offset]);
      memory::place(&target[offset], source.data(), length, last);
      wrong += target == expected ? 0 : 1;
    }
  }
  CHECK(wrong == 0);
}

struct Writing : LoneQp {
  bool write(const Backing& backing, uint64_t offset, std::span<const uint8_t> bytes, bool more = false) {
    keys::Generation message = keys::Generation::kAny;
    const bool written = sim.context().copy_batch.write(sim.context(), backing, offset, bytes,
                                                        {.qp = qp.qp.get(), .message = &message, .more = more});
    sim.context().copy_batch.flush(sim.context());
    return written && message != keys::Generation::kNever;
  }
};

TEST_CASE("a write is cut only between aligned words, and its last whole word comes after the others") {
  for (uint64_t address = 0; address < 8; address++) {
    for (size_t bytes = 0; bytes < 40; bytes++) {
      CAPTURE(address, bytes);
      size_t done = 0, parts = 0, last_words = 0;
      memory::split_at_words(address, bytes, true, [&](size_t at, size_t length) {
        REQUIRE(at == std::exchange(done, at + length));
        const uint64_t start = address + at, unit = length >= 8 ? 8 : length == 4 ? 4 : 1;
        REQUIRE((start % unit == 0 && length % unit == 0));
        for (const uint64_t word : {4, 8}) {
          const uint64_t word_start = start / word * word;
          REQUIRE((word_start == start || word_start < address || word_start + word > address + bytes));
        }
        REQUIRE((length >= 4 || start / 4 == (start + length - 1) / 4));
        if (length >= 8) last_words = length;
        parts++;
      });
      REQUIRE((done == bytes && last_words <= 8 && parts <= memory::Transfer::kPiecesOfOneWrite));
    }
  }
}

TEST_CASE_METHOD(Writing, "a backing of mapped, copied and borrowed segments reads and writes as one range") {
  Random random;
  const ipc::Fd fd = own_memory();
  Bytes memory(300);
  Backing whole, part;
  whole.set_owner({{fd.get()}});
  whole.append_copied(reinterpret_cast<uint64_t>(memory.data()), 70);
  whole.append_mapped(&memory[70], 130);
  whole.append_copied(reinterpret_cast<uint64_t>(&memory[200]), 100);
  Backing twin;  // parts of one backing that follow each other would become one
  twin.set_owner({{fd.get()}});
  twin.append_copied(reinterpret_cast<uint64_t>(memory.data()), 70);
  twin.append_mapped(&memory[70], 130);
  part.append_part(whole, 0, 90);
  part.append_part(twin, 90, 50);
  part.append_part(whole, 140, 160);
  CHECK(whole.mapped_bytes() == 130);

  Bytes expected(300);
  for (int round = 0; round < 2000; round++) {
    const Backing& backing = random.one_in(2) ? whole : part;
    const size_t offset = random.below(300), length = 1 + random.below(300 - offset);
    Bytes data(length), back(length);
    random.fill(data);
    std::ranges::copy(data, &expected[offset]);
    const size_t first = random.below(length);
    REQUIRE((first == 0 || write(backing, offset, std::span(data).first(first), true)));
    REQUIRE(write(backing, offset + first, std::span(data).subspan(first)));
    REQUIRE_SAME(memory, expected);
    REQUIRE(backing.read(offset, back.data(), length));
    REQUIRE_SAME(back, data);
  }
  for (const size_t offset : {8, 66, 72, 75, 196, 208}) {
    std::fill_n(&memory[offset], 8, 0);
    CHECK(part.apply(offset, {AtomicOperation::kFetchAdd, 5, 0}) == 0);
    CHECK(part.apply(offset, {AtomicOperation::kCompareSwap, 9, 4}) == 5);
    CHECK(part.apply(offset, {AtomicOperation::kCompareSwap, 9, 5}) == 5);
    CHECK(part.apply(offset, {AtomicOperation::kSwap, 1, 0}) == 9);
  }
}

TEST_CASE_METHOD(Writing, "copying to memory that is gone fails") {
  const ipc::Fd fd = own_memory();
  Backing backing;
  backing.set_owner({{fd.get()}});
  backing.append_copied(4096, 8);
  Bytes data(8);
  CHECK_FALSE(backing.read(0, data.data(), 8));
  CHECK_FALSE(write(backing, 0, data));
  CHECK_FALSE(backing.apply(0, {AtomicOperation::kFetchAdd, 1, 0}));
}

// With no descriptor, whatever moves has gone by process id.
TEST_CASE("a transfer by process id moves nothing unless that process has the guard page") {
  ipc::Mapping guard = ipc::Mapping::anonymous(4096);
  memory::ClientProcess client({}, {});
  client.pid = getpid();
  client.guard_page = reinterpret_cast<uint64_t>(guard.data());
  Bytes target(100), data = pattern(100);
  const auto address = reinterpret_cast<uint64_t>(target.data());
  const bool guarded = GENERATE(true, false), writing = GENERATE(true, false);
  if (!guarded) mprotect(guard.data(), guard.size(), PROT_NONE);
  CHECK(memory::Transfer{{-1, -1, &client}, writing, {{address, data.data(), 100}}}.run_whole() == guarded);
  CHECK((target == data) == guarded);
  CHECK((client.pid != 0) == guarded);
}

TEST_CASE("a client whose user is cut off has its handler run before its first call is refused") {
  memory::ClientProcess client({}, {});
  client.user = std::make_shared<memory::ClientUser>();
  int handled = 0;
  client.on_timed_out([&] { handled++; });
  CHECK(client.admits_call());
  CHECK(handled == 0);
  client.user->timed_out = true;
  for (int call = 0; call < 2; call++) {
    CHECK(!client.admits_call());
    CHECK(handled == 1);
  }
}

TEST_CASE("page protection is read alike by query and from text") {
  const auto covers = GENERATE(&memory::AccessibleRange::covers, &memory::AccessibleRange::covers_by_text);
  const auto accessible = [&](int fd, uint64_t start, uint64_t end, bool writing) {
    return (memory::AccessibleRange().*covers)(fd, start, end, writing);
  };
  const ipc::Fd maps(open("/proc/self/maps", O_RDONLY));
  // Enough mappings that the text takes several reads. Pages go: writable, readable, neither.
  constexpr uint64_t kPages = 600, kBytes = 4096;
  const ipc::Mapping pages = ipc::Mapping::anonymous(kPages * kBytes);
  for (uint64_t page = 0; page < kPages; page++) {
    if (page % 3 != 0) mprotect(pages.data() + page * kBytes, kBytes, page % 3 == 1 ? PROT_READ : PROT_NONE);
  }
  for (const uint64_t page : {uint64_t{0}, kPages - 3}) {
    const uint64_t start = reinterpret_cast<uint64_t>(pages.data()) + page * kBytes;
    CHECK(accessible(maps.get(), start, start + kBytes, true));
    CHECK_FALSE(accessible(maps.get(), start, start + kBytes + 1, true));
    CHECK(accessible(maps.get(), start + 1, start + 2 * kBytes, false));
    CHECK_FALSE(accessible(maps.get(), start, start + 2 * kBytes + 1, false));
  }
  CHECK_FALSE(accessible(maps.get(), 0, 1, false));
  CHECK_FALSE(accessible(maps.get(), 1ULL << 56, (1ULL << 56) + 1, false));
}

TEST_CASE("every mapped segment of a fast region takes the fast path") {
  Bytes memory(4000);
  Backing whole, parts;
  whole.append_mapped(memory.data(), memory.size());
  for (const auto& [offset, length] : {std::pair{3000, 100}, {0, 1000}, {2000, 50}, {2050, 50}})
    parts.append_part(whole, offset, length);
  CHECK(parts.mapped_at(10, 90) == &memory[3010]);
  CHECK(parts.mapped_at(100, 1000) == memory.data());
  CHECK(parts.mapped_at(1100, 100) == &memory[2000]);
  CHECK(parts.mapped_at(99, 2) == nullptr);
}

struct OwnRegion : Writing {
  static constexpr size_t kPage = 4096, kBytes = 4 * kPage;

  ipc::AddPiece piece(int fd, ipc::PieceKind kind) const {
    struct stat status {};
    fstat(fd, &status);
    return {{}, 1, kind, 0, kBytes, 0, kBytes, 0, status.st_dev, status.st_ino};
  }
  std::unique_ptr<memory::Attachment> attach(bool has_pieces, uint32_t shared = 0) {
    return space.attach({reinterpret_cast<uint64_t>(own.data()), 0, kBytes, has_pieces, shared, {}}, &state);
  }

  memory::AddressSpace::Usage total;
  memory::AddressSpace space{{own_memory(), ipc::Fd(open("/proc/self/maps", O_RDONLY)), 1}, total};
  const ipc::Mapping own = ipc::Mapping::anonymous(kBytes), state_memory = ipc::Mapping::anonymous(kPage);
  ipc::RegionState& state = *reinterpret_cast<ipc::RegionState*>(state_memory.data());
  const ipc::Fd arena = ipc::make_sealed_memory("arena", 1 << 20);
  Bytes data = pattern(100), back = Bytes(100);
};

TEST_CASE_METHOD(OwnRegion, "an address space takes only descriptors and pieces that cannot hurt a worker") {
  using memory::AddressSpace;
  const auto take = [&](memory::ClientFiles files) { const AddressSpace other(std::move(files), total); };
  CHECK_THROWS_AS(take({ipc::Fd(open("/proc/self/comm", O_RDONLY)), {}}), ipc::Error);
  CHECK_THROWS_AS(take({ipc::Fd(memfd_create("mem", 0)), {}}), ipc::Error);
  CHECK_THROWS_AS(take({{}, ipc::Fd(memfd_create("maps", 0))}), ipc::Error);

  const ipc::Fd unsealed(memfd_create("unsealed", MFD_ALLOW_SEALING)), device(open("/dev/zero", O_RDWR));
  REQUIRE(ftruncate(unsealed.get(), kBytes) == 0);
  CHECK_THROWS_AS(space.add_piece(piece(unsealed.get(), ipc::PieceKind::kMoved), unsealed.get()), ipc::Error);
  CHECK_THROWS_AS(space.add_piece(piece(device.get(), ipc::PieceKind::kSharedFile), device.get()), ipc::Error);
  CHECK_FALSE(space.add_piece(piece(arena.get(), ipc::PieceKind::kSharedFile), unsealed.get()));
  const auto add = [&](uint64_t ipc::AddPiece::*field, uint64_t value) {
    ipc::AddPiece changed = piece(arena.get(), ipc::PieceKind::kAllocated);
    changed.*field = value;
    return space.add_piece(changed, arena.get());
  };
  CHECK_THROWS_AS(add(&ipc::AddPiece::extent_start, 1 << 20), ipc::Error);
  CHECK_THROWS_AS(add(&ipc::AddPiece::offset, 1), ipc::Error);
  CHECK_THROWS_AS(add(&ipc::AddPiece::offset, UINT64_MAX), ipc::Error);
  REQUIRE(add(&ipc::AddPiece::start, 1));
  CHECK_THROWS_AS(attach(true), ipc::Error);
  CHECK_THROWS_AS(AddressSpace({}, total).attach({0, 0, 4096, 0, 0, {}}, &state),
                  ipc::Error);  // nothing to copy through
  {
    REQUIRE(add(&ipc::AddPiece::length, 100));
    const auto first = attach(true);
    REQUIRE(add(&ipc::AddPiece::length, 200));
    const auto second = attach(true);
    CHECK(total.bytes == kBytes);
  }
  CHECK(total.bytes == 0);
}

TEST_CASE_METHOD(OwnRegion, "a file that is truncated under a mapping gives errors, and never zeroes") {
  const ipc::Fd file(memfd_create("file", 0));
  REQUIRE(ftruncate(file.get(), kBytes) == 0);
  REQUIRE(space.add_piece(piece(file.get(), ipc::PieceKind::kSharedFile), file.get()));
  const auto memory = attach(true);
  Backing part;
  part.append_part(memory->backing, 0, kBytes);
  const Backing& backing = GENERATE(false, true) ? part : memory->backing;
  REQUIRE(write(backing, kPage, data));
  REQUIRE(ftruncate(file.get(), 0) == 0);
  const int first = GENERATE(0, 1, 2);
  for (const int step : {first, (first + 1) % 3, (first + 2) % 3}) {
    CHECK_FALSE((step == 0   ? backing.read(kPage, back.data(), back.size())
                 : step == 1 ? write(backing, kPage, data)
                             : backing.apply(kPage, {AtomicOperation::kFetchAdd, 1, 0}).has_value()));
  }

  REQUIRE(ftruncate(file.get(), kBytes) == 0);
  REQUIRE(space.add_piece(piece(file.get(), ipc::PieceKind::kSharedFile), file.get()));
  CHECK(write(attach(true)->backing, 0, data));
}

TEST_CASE_METHOD(OwnRegion, "moved pages are reached as the region's phase says") {
  REQUIRE(space.add_piece(piece(arena.get(), ipc::PieceKind::kMoved), arena.get()));
  const auto memory = attach(true);
  const ipc::Mapping shared = ipc::Mapping::shared(arena.get(), kBytes);
  using enum ipc::RegionState::Phase;
  const ipc::RegionState::Phase phase = GENERATE(kMapped, kLeaving, kMirrored, kCopied);
  state.phase = phase;
  REQUIRE(write(memory->backing, 8, data));
  REQUIRE(memory->backing.apply(200, {AtomicOperation::kFetchAdd, 7, 0}) == 0);
  for (const auto& [bytes, reached] : {std::pair{shared.data(), phase != kCopied}, {own.data(), phase >= kMirrored}}) {
    CHECK(std::ranges::equal(std::span(bytes + 8, data.size()), data) == reached);
    CHECK((bytes[200] == 7) == reached);
  }
  shared.data()[0] = 1;
  REQUIRE(memory->backing.read(0, back.data(), 1));
  CHECK(back[0] == (phase == kCopied ? 0 : 1));
}

TEST_CASE_METHOD(OwnRegion, "a page that is detached is refused, and its neighbours are not") {
  const auto memory = attach(false);
  state.detached_word(1) = 2;
  state.flags = ipc::RegionState::kHasDetachedPages;
  CHECK(write(memory->backing, kPage - 100, data));
  CHECK(write(memory->backing, 2 * kPage, data));
  for (const size_t offset : {kPage - 50, kPage + 8, 2 * kPage - 8}) {
    CHECK_FALSE(write(memory->backing, offset, data));
    CHECK_FALSE(memory->backing.read(offset, back.data(), back.size()));
  }
  CHECK_FALSE(memory->backing.apply(kPage, {AtomicOperation::kFetchAdd, 1, 0}));
  CHECK(all_equal({own.data() + kPage, kPage}, 0));
}

TEST_CASE_METHOD(OwnRegion, "one process's on-demand region puts no lock on another's private memory") {
  memory::AddressSpace other({own_memory(), ipc::Fd(open("/proc/self/maps", O_RDONLY)), 2}, total);
  memory::AddressSpace same({own_memory(), {}, 2}, total);
  const auto on_demand = other.attach({0, 0, 1ULL << 57, 0, 0, {}}, nullptr);
  CHECK(same.process()->atomic_locks->has_aliases());
  CHECK_FALSE(space.process()->atomic_locks->has_aliases());

  // As if an atomic of that process were stuck. This would wait for ever if it took either lock.
  const std::lock_guard stuck(other.process()->atomic_locks->lock_for(0));
  const std::lock_guard also_stuck(memory::AtomicLocks::of_shared_memory().lock_for(0));
  const bool mapped = GENERATE(false, true);
  REQUIRE((!mapped || space.add_piece(piece(arena.get(), ipc::PieceKind::kMoved), arena.get())));
  CHECK(attach(mapped)->backing.apply(0, {AtomicOperation::kFetchAdd, 1, 0}) == 0);
}

TEST_CASE_METHOD(OwnRegion, "bytes that wait for a poll land before a later access to them") {
  const ipc::Mapping ring_memory = ipc::Mapping::anonymous(sizeof(ipc::ScatterRing));
  auto& ring = *reinterpret_cast<ipc::ScatterRing*>(ring_memory.data());
  memory::ScatterRings& rings = space.process()->scatter_rings;
  rings.attach({&ring, 1});
  const auto memory = attach(false);
  const Bytes later = pattern(10, 2);
  Bytes expected = data;
  for (int round = 0; round < 5000; round++) {  // round the ring
    REQUIRE(rings.append(0, reinterpret_cast<uint64_t>(own.data()), data));
    REQUIRE(write(memory->backing, 20, later));
  }
  std::ranges::copy(later, &expected[20]);
  CHECK_SAME(std::span(own.data(), expected.size()), expected);

  REQUIRE(rings.append(0, reinterpret_cast<uint64_t>(own.data()), data));
  SECTION("a READ") { CHECK((memory->backing.read(0, back.data(), back.size()) && back == data)); }
  SECTION("while the library holds the ring, other bytes go ahead") {
    REQUIRE(ring.try_lock());
    CHECK(write(memory->backing, kPage, later));
    CHECK_FALSE(ring.is_empty());
  }
  SECTION("a ring that is full, or full of nonsense, harms nothing") {
    size_t entries = 1;
    while (rings.append(0, reinterpret_cast<uint64_t>(own.data()), data)) entries++;
    CHECK(entries == ipc::ScatterRing::kBytes / ipc::ScatterRing::room_for(data.size()));
    ring.entries.fill(0xFF);
    rings.place_waiting();
    CHECK(write(memory->backing, kPage, later));
  }
}

}  // namespace
}  // namespace roced::test
