#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "daemon/memory/address_space.h"
#include "ipc/support/copy_words.h"
#include "tests/sim/lone_qp.h"

namespace roced::test {
namespace {

using memory::Backing;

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

TEST_CASE("fetching any length from any offset moves its bytes, and no others") {
  size_t wrong = 0;
  for (size_t length = 0; length <= 200; length++) {
    for (size_t offset = 1; offset <= 64; offset++) {
      const Bytes source = pattern(offset + length);  // so ASan sees any overrun
      Bytes target(length + 100, 0xEE), expected = target;
      std::copy_n(source.data() + offset, length, &expected[50]);
      memory::fetch(&target[50], source.data() + offset, length);
      wrong += target == expected ? 0 : 1;
    }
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

TEST_CASE("the copy engine moves any length at any offset, both ways, and no other bytes") {
  const auto copy = GENERATE(&ipc::copy_words<16>, &ipc::copy_words<32>);
  size_t wrong = 0;
  for (size_t length = 0; length <= 300; length++) {
    const Bytes source = pattern(length + 1);
    for (size_t offset = 0; offset < 72; offset++) {
      Bytes target(length + 200, 0xEE), expected = target, back(length + 1, source.back());
      std::copy_n(source.begin(), length, &expected[offset]);
      copy(&target[offset], source.data(), length, &target[offset]);
      copy(back.data(), &target[offset], length, &target[offset]);
      wrong += target == expected && back == source ? 0 : 1;
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("a write is cut only between aligned words, and its last whole word comes after the others") {
  for (uint64_t address = 0; address < 32; address++) {
    for (size_t bytes = 0; bytes < 100; bytes++) {
      CAPTURE(address, bytes);
      size_t done = 0, last_words = 0;
      ipc::split_at_words<32>(address, bytes, [&](size_t at, size_t length) {
        REQUIRE(at == std::exchange(done, at + length));
        const uint64_t start = address + at;
        REQUIRE(start % length == 0);
        for (const uint64_t word : {4, 8}) {
          const uint64_t word_start = start / word * word;
          REQUIRE((word_start == start || word_start < address || word_start + word > address + bytes));
        }
        REQUIRE((length >= 4 || start / 4 == (start + length - 1) / 4));
        if (length >= 8) last_words = length;
      });
      REQUIRE((done == bytes && last_words <= 8));
    }
  }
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

struct OwnRegion : LoneQp {
  static constexpr size_t kPage = 4096, kBytes = 4 * kPage;

  ipc::AddPiece piece(int fd, ipc::PieceKind kind) const {
    struct stat status {};
    fstat(fd, &status);
    return {{}, 1, kind, 0, kBytes, 0, kBytes, 0, status.st_dev, status.st_ino};
  }
  std::unique_ptr<memory::Attachment> attach() {
    return space.attach({0x10000, 0, kBytes, 1, 1, {}}, &sim.engine.core);
  }

  uint64_t total = 0;
  memory::AddressSpace space{total};
  const ipc::Fd arena = ipc::make_sealed_memory("arena", 1 << 20);
};

TEST_CASE_METHOD(OwnRegion, "an address space takes only pieces that cannot hurt a worker") {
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
  CHECK_THROWS_AS(attach(), ipc::Error);
  CHECK_THROWS_AS(space.attach({0, 0, 4096, 0, 0, {}}, nullptr), ipc::Error);  // nothing to copy through
  {
    REQUIRE(add(&ipc::AddPiece::length, 100));
    const auto first = attach();
    REQUIRE(add(&ipc::AddPiece::length, 200));
    const auto second = attach();
    CHECK(total == kBytes);
  }
  CHECK(total == 0);
}

TEST_CASE_METHOD(OwnRegion, "a file that is truncated under a mapping gives errors, and never zeroes") {
  const ipc::Fd file(memfd_create("file", 0));
  REQUIRE(ftruncate(file.get(), kBytes) == 0);
  REQUIRE(space.add_piece(piece(file.get(), ipc::PieceKind::kSharedFile), file.get()));
  const auto memory = attach();
  region.backing.clear();
  region.backing.append_part(memory->backing, 0, kBytes);
  arrive(Opcode::kWriteOnly, 100, region.sge(kPage, 8), small);
  REQUIRE(output() == "ACK@100");
  REQUIRE(ftruncate(file.get(), 0) == 0);
  const Opcode opcode = GENERATE(Opcode::kWriteOnly, Opcode::kReadRequest, Opcode::kFetchAdd);
  arrive(opcode, 101, region.sge(kPage, 8), opcode == Opcode::kWriteOnly ? small : Bytes());
  check_ended("NAK62@101", {IBV_EVENT_QP_ACCESS_ERR});
  CHECK_FALSE(memory->backing.is_intact());

  REQUIRE(ftruncate(file.get(), kBytes) == 0);
  REQUIRE(space.add_piece(piece(file.get(), ipc::PieceKind::kSharedFile), file.get()));
  CHECK(attach()->backing.is_intact());
}

}  // namespace
}  // namespace roced::test
