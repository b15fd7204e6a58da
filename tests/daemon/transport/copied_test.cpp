// The copied path, where a worker reads ahead and writes behind.
#include <fcntl.h>

#include "tests/sim/lone_qp.h"
#include "tests/support/kernel_copy_override.h"

namespace roced::test {
namespace {

using enum Opcode;

struct CopiedQp : LoneQp {
  // From `good` on, the region's memory is gone.
  void use_copied_path(size_t good = 1 << 17) {
    region.backing.clear();
    region.backing.set_owner({{memory.get()}});
    region.backing.append_copied(reinterpret_cast<uint64_t>(region.bytes.data()), good);
    region.backing.append_copied(0, region.bytes.size() - good);
  }

  const KernelCopyOverride flaws{{}};  // or what waits for the next packet would depend on the region's address
  const ipc::Fd memory = ipc::Fd::checked(open("/proc/self/mem", O_RDWR | O_CLOEXEC), "/proc/self/mem");
};

TEST_CASE_METHOD(CopiedQp, "copied path: a write that is put off lands before its ACK leaves") {
  use_copied_path();
  arrive(kWriteFirst, 100, region.sge(0, 1024), full);
  sim.inject(qp, {.opcode = kWriteMiddle, .ack_request = true, .psn = Psn(101)}, full);
  CHECK(all_equal(region.bytes, 0));
  CHECK(output() == "ACK@101");
  CHECK_SAME(region.part(256, 256), full);
}

TEST_CASE_METHOD(CopiedQp,
                 "copied path: messages that alternate, or outgrow the copy batch, land whole with their last packet") {
  use_copied_path();
  SimQp& other = sim.add_lone_qp();
  const Bytes message = pattern(300 * 256 + 1);
  other.post_receive({region.sge(100000, 300), region.sge(90000, 300)});
  for (uint32_t i = 0; i <= 300; i++) {
    const Opcode opcode = i == 0 ? kWriteFirst : i == 300 ? kWriteLast : kWriteMiddle;
    const auto part = std::span(message).subspan(256 * i, i == 300 ? 1 : 256);
    arrive(opcode, 100 + i, region.sge(0, message.size()), {part.begin(), part.end()});
    if (i < 2) sim.inject(other, {.opcode = i == 0 ? kSendFirst : kSendLast, .psn = Psn(100 + i)}, part);
  }
  CHECK_SAME(region.part(0, message.size()), message);
  CHECK(other.statuses() == Statuses{IBV_WC_SUCCESS});
  CHECK_SAME(region.part(100000, 300), std::span(message).first(300));
  CHECK_SAME(region.part(90000, 212), std::span(message).subspan(300, 212));
}

TEST_CASE_METHOD(CopiedQp,
                 "copied path: nothing that was put off lands after an invalidation or a failure is reported") {
  use_copied_path();
  SECTION("another QP's peer invalidates the key in the same burst") {
    const uint32_t key = sim.add_key(keys::Kind::kFastRegion);
    SimQp& other = sim.add_lone_qp();
    qp.fast_register(key, 0, region.sge(0, 1024));
    other.post_receive();
    output();
    arrive(kWriteFirst, 100, {0, 1024, key}, full);
    sim.inject(other, {.opcode = kSendOnlyInvalidate, .psn = Psn(100), .rkey = key});
    REQUIRE(other.statuses() == Statuses{IBV_WC_SUCCESS});
  }
  SECTION("a READ gets a bad response") {
    qp.post(Op::kRead, {region.sge(0, 1024)});
    output();
    arrive(kReadResponseFirst, 100, {}, full);
    arrive(kReadResponseLast, 101, {}, full);
    REQUIRE(qp.statuses() == Statuses{IBV_WC_BAD_RESP_ERR});
  }
  std::ranges::fill(region.bytes, 0xEE);
  output();
  CHECK(all_equal(region.bytes, 0xEE));
}

TEST_CASE_METHOD(CopiedQp, "copied path: an incoming message fails if memory is gone midway, however the bursts fall") {
  const bool one_burst = GENERATE(false, true);
  const auto [op, first, middle, final] = GENERATE(
      table<Op, Opcode, Opcode, Opcode>({{Op::kWrite, kWriteFirst, kWriteMiddle, kWriteLast},
                                         {Op::kSend, kSendFirst, kSendMiddle, kSendLast},
                                         {Op::kRead, kReadResponseFirst, kReadResponseMiddle, kReadResponseLast}}));
  // Only the middle packet's memory is gone, so that nothing but the write that was put off can fail.
  region.backing.clear();
  region.backing.set_owner({{memory.get()}});
  region.backing.append_copied(reinterpret_cast<uint64_t>(region.bytes.data()), 256);
  region.backing.append_copied(0, 256);
  region.backing.append_copied(reinterpret_cast<uint64_t>(&region.bytes[512]), region.bytes.size() - 512);
  if (op == Op::kSend) qp.post_receive({region.sge(0, 768)});
  if (op == Op::kRead) qp.post(op, {region.sge(0, 768)});
  output();
  arrive(first, 100, region.sge(0, 768), full);
  arrive(middle, 101, {}, full);
  if (!one_burst) output();
  arrive(final, 102, {}, full);
  if (op == Op::kWrite) check_ended("NAK62@102", {IBV_EVENT_QP_ACCESS_ERR});
  if (op != Op::kWrite) check_ended(op == Op::kSend ? "NAK63@102" : "", {}, {IBV_WC_LOC_PROT_ERR});
}

TEST_CASE_METHOD(CopiedQp, "copied path: a WRITE that fails in a batch ends its own connection, at its own packet") {
  use_copied_path(512);
  SimQp& other = sim.add_lone_qp();
  const Bytes word = pattern(8);
  const auto write = [&](SimQp& to, uint32_t psn, size_t offset) {
    const auto place = region.sge(offset, 8);
    sim.inject(to,
               {.opcode = kWriteOnly,
                .ack_request = true,
                .psn = Psn(psn),
                .rkey = place.key,
                .address = place.address,
                .dma_length = 8},
               word);
  };
  write(qp, 100, 0);
  write(qp, 101, 512);
  write(other, 100, 16);
  write(qp, 102, 32);
  const Opcode next = GENERATE(kWriteOnly, kSendOnly, kFetchAdd);
  qp.post_receive({region.sge(64, 8)});
  sim.inject(qp,
             {.opcode = next,
              .psn = Psn(103),
              .rkey = region.sge(0, 8).key,
              .address = region.sge(64, 8).address,
              .dma_length = 8,
              .operand = 1},
             next == kFetchAdd ? Bytes() : word);
  CHECK(output() == "NAK62@101");
  CHECK((other.sent.size() == 1 && other.sent[0].syndrome == Syndrome::kAck));
  CHECK_SAME(region.part(0, 8), word);
  CHECK_SAME(region.part(16, 8), word);
  CHECK(all_equal(region.part(24, 100), 0));
}

TEST_CASE_METHOD(CopiedQp, "a word that two packets of a WRITE share lands with the second") {
  if (GENERATE(false, true)) use_copied_path();
  const size_t start = GENERATE(1, 4, 7);
  const Bytes message(515, 0xEE);
  arrive(kWriteFirst, 100, region.sge(start, message.size()), Bytes(256, 0xEE));
  output();
  CHECK((all_equal(region.part(start, 256 - start), 0xEE) && all_equal(region.part(256, 8), 0)));
  arrive(kWriteMiddle, 101, {}, Bytes(256, 0xEE));
  arrive(kWriteLast, 102, {}, Bytes(3, 0xEE));
  CHECK_SAME(region.part(start, message.size()), message);
  CHECK((region.bytes[start - 1] == 0 && region.bytes[start + message.size()] == 0));
}

TEST_CASE_METHOD(CopiedQp, "copied path: the packets before memory that is gone still leave") {
  use_copied_path(512);
  SECTION("a READ") {
    arrive(kReadRequest, 100, region.sge(0, 1024));
    check_ended("0d@100 0e@101 NAK62@102", {IBV_EVENT_QP_ACCESS_ERR});
  }
  SECTION("a SEND") {
    qp.post(Op::kSend, {region.sge(0, 1024)});
    check_ended("00@100 01@101", {}, {IBV_WC_LOC_PROT_ERR});
  }
}

TEST_CASE_METHOD(CopiedQp, "copied path: what was read ahead serves no later turn") {
  use_copied_path();
  qp.post(Op::kSend, {region.sge(0, 300 * 256)});
  sim.link_room = 5;  // so that the window closes in the middle of a turn
  output();
  std::ranges::fill(region.bytes, 0xEE);
  respond(Syndrome::kAck, last.back().psn.value());
  output();
  REQUIRE_FALSE(last.empty());
  CHECK(all_equal(last.front().payload, 0xEE));
}

}  // namespace
}  // namespace roced::test
