// The ways round a processor's bytewise copies, on any processor. tests/system/ordinary watches the words land.
#include <fcntl.h>

#include "daemon/memory/client_process.h"
#include "tests/sim/lone_qp.h"
#include "tests/support/kernel_copy_override.h"

namespace roced::test {
namespace {

constexpr size_t kCopyPage = memory::kCopyPageBytes;

struct FlawedCopies : LoneQp {
  uint64_t address(size_t offset) const { return reinterpret_cast<uint64_t>(&region.bytes[offset]); }
  // The offset in the region of its nth page.
  size_t page(size_t n) const { return -address(0) % kCopyPage + n * kCopyPage; }

  const KernelCopyOverride flaws{{.when_close = true}};
  memory::ClientProcess client{ipc::Fd::checked(open("/proc/self/mem", O_RDWR | O_CLOEXEC), "open"), {}};
  const memory::ProcessAccess process{client.memory.get(), -1, &client};
};

TEST_CASE_METHOD(FlawedCopies, "flawed copies: transfers near a page's start move their bytes, and no others") {
  const bool by_id = GENERATE(false, true), writing = GENERATE(false, true);
  client.pid = by_id ? getpid() : 0;
  uint8_t guard = 0;
  client.guard_page = reinterpret_cast<uint64_t>(&guard);
  Random random;
  random.fill(region.bytes);
  for (int round = 0; round < 1000; round++) {
    Bytes expected = region.bytes;
    memory::Transfer transfer{process, writing};
    size_t far = page(1) - 48 + random.below(96), own = page(8) - 48 + random.below(96);
    for (size_t pieces = 1 + random.below(3); pieces != 0; pieces--) {
      const size_t bytes = 1 + random.below(random.one_in(4) ? 5000 : 40);
      random.fill(region.part(writing ? own : far, bytes));
      for (const size_t end : {own, far}) std::ranges::copy(region.part(writing ? own : far, bytes), &expected[end]);
      const memory::Transfer::Piece piece{address(far), &region.bytes[own], bytes};
      writing ? static_cast<void>(transfer.add_write(piece, true)) : transfer.pieces.push_back(piece);
      far += bytes + random.below(2);
      own += bytes;
    }
    REQUIRE(transfer.run_whole());
    REQUIRE_SAME(region.bytes, expected);
  }
  CHECK((client.pid != 0) == by_id);
}

TEST_CASE_METHOD(FlawedCopies, "flawed copies: only a WRITE that starts early in a page is reported as torn") {
  int reports = 0;
  client.on_torn_write = [&] { reports++; };
  region.backing.clear();
  region.backing.set_owner({process});
  region.backing.append_copied(address(0), region.bytes.size());
  const Bytes message = pattern(2 * 256 + 24);
  uint32_t psn = 100;
  for (size_t start = page(1) - 600; start < page(1) + 40; start++) {
    CAPTURE(start - page(0));
    reports = 0;
    std::ranges::fill(region.part(page(0), 2 * kCopyPage), 0);
    for (const Opcode opcode : {Opcode::kWriteFirst, Opcode::kWriteMiddle, Opcode::kWriteLast}) {
      const auto rest = std::span(message).subspan((psn - 100) % 3 * 256);
      const auto part = rest.first(std::min<size_t>(rest.size(), 256));
      arrive(opcode, psn++, region.sge(start, message.size()), {part.begin(), part.end()});
      sim.settle();  // so that each packet has a system call of its own
    }
    REQUIRE_SAME(region.part(start, message.size()), message);
    REQUIRE((all_equal(region.part(start - 40, 40), 0) && all_equal(region.part(start + message.size(), 40), 0)));
    REQUIRE((reports != 0) == (start > page(1) && start <= page(1) + 28));
  }
}

}  // namespace
}  // namespace roced::test
