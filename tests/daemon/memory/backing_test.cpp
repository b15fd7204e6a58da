#include <fcntl.h>
#include <sys/mman.h>

#include "daemon/memory/address_space.h"
#include "daemon/memory/client_process.h"
#include "daemon/memory/protection.h"
#include "tests/support/common.h"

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

TEST_CASE("a backing of mapped, copied and borrowed segments reads and writes as one range") {
  Random random;
  const ipc::Fd fd = own_memory();
  Bytes memory(300);
  Backing whole, part;
  whole.append_copied(fd.get(), reinterpret_cast<uint64_t>(memory.data()), 70);
  whole.append_mapped(&memory[70], 130);
  whole.append_copied(fd.get(), reinterpret_cast<uint64_t>(&memory[200]), 100);
  part.append_part(whole, 0, 90);
  part.append_part(whole, 90, 50);
  part.append_part(whole, 140, 160);
  CHECK(whole.mapped_bytes() == 130);

  Bytes expected(300);
  for (int round = 0; round < 2000; round++) {
    const Backing& backing = random.one_in(2) ? whole : part;
    const size_t offset = random.below(300), length = 1 + random.below(300 - offset);
    Bytes data(length), back(length);
    random.fill(data);
    std::ranges::copy(data, &expected[offset]);
    REQUIRE((random.one_in(2) ? backing.write(offset, data.data(), length)
                              : backing.write(offset, data.data(), length - 1) &&
                                    backing.write_byte_last(offset + length - 1, data[length - 1])));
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

TEST_CASE("copying to memory that is gone fails") {
  const ipc::Fd fd = own_memory();
  Backing backing;
  backing.append_copied(fd.get(), 4096, 8);
  Bytes data(8);
  CHECK_FALSE(backing.read(0, data.data(), 8));
  CHECK_FALSE(backing.write(0, data.data(), 8));
  CHECK_FALSE(backing.apply(0, {AtomicOperation::kFetchAdd, 1, 0}));
}

// With no descriptor, whatever moves has gone by process id.
TEST_CASE("a transfer by process id moves nothing unless that process has the guard page") {
  ipc::Mapping guard = ipc::Mapping::anonymous(4096);
  memory::ClientProcess client({}, {});
  client.pid = getpid();
  client.guard_page = reinterpret_cast<uint64_t>(guard.data());
  memory::ProcessMemory process;
  process.client = &client;
  Bytes target(100), data = pattern(100);
  const auto address = reinterpret_cast<uint64_t>(target.data());
  const bool guarded = GENERATE(true, false), writing = GENERATE(true, false);
  if (!guarded) mprotect(guard.data(), guard.size(), PROT_NONE);
  CHECK((writing ? process.write(address, data.data(), 100) : process.read(address, data.data(), 100)) == guarded);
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
  const auto accessible = GENERATE(&memory::is_accessible, &memory::is_accessible_by_text);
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

TEST_CASE("an address space takes only descriptors and pieces that cannot hurt a worker") {
  using memory::AddressSpace;
  AddressSpace::Usage total;
  const auto take = [&](memory::ClientFiles files) { const AddressSpace space(std::move(files), total); };
  CHECK_THROWS_AS(take({ipc::Fd(open("/proc/self/comm", O_RDONLY)), {}, {}}), ipc::Error);
  CHECK_THROWS_AS(take({ipc::Fd(memfd_create("mem", 0)), {}, {}}), ipc::Error);
  CHECK_THROWS_AS(take({{}, ipc::Fd(memfd_create("unsealed", MFD_ALLOW_SEALING)), {}}), ipc::Error);
  CHECK_THROWS_AS(take({{}, {}, ipc::Fd(memfd_create("maps", 0))}), ipc::Error);

  AddressSpace space({{}, ipc::make_sealed_memory("arena", 1 << 20), {}}, total);
  const auto attach = [&](ipc::Piece piece, uint32_t count = 1) { return space.attach({0, 0, count, 0, {piece}}); };
  CHECK_THROWS_AS(attach({4096, 1 << 20, 4096, 0}), ipc::Error);
  CHECK_THROWS_AS(attach({4096, 0, 4096, 1}), ipc::Error);
  CHECK_THROWS_AS(attach({4096, 0, 4096, UINT64_MAX}), ipc::Error);
  CHECK_THROWS_AS(attach({4096, 0, 4096, 0}, 33), ipc::Error);
  CHECK_THROWS_AS(attach({4096, 0, 0, 0}), ipc::Error);  // there is no descriptor to copy through
  {
    const auto first = attach({100, 0, 8192, 0}), second = attach({100, 0, 8192, 5000});
    CHECK(total.extents == 1);
  }
  CHECK(total.extents == 0);
}

}  // namespace
}  // namespace roced::test
