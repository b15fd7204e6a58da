#include <poll.h>

#include <atomic>
#include <cstring>
#include <map>
#include <thread>

#include "tests/support/verbs.h"

namespace roced::test {
namespace {

// Cuts a range at random places, into up to eight SGEs.
std::vector<ibv_sge> split(const Buffer& buffer, size_t offset, size_t length, Random& random) {
  std::vector<ibv_sge> list;
  for (uint64_t cuts = random.below(8); cuts != 0; cuts--) {
    const size_t part = random.below(length + 1);
    list.push_back(buffer.sge(offset, part));
    offset += part;
    length -= part;
  }
  list.push_back(buffer.sge(offset, length));
  return list;
}

void compare_transfers(const Qp& a, const Qp& b, const Buffer& local, const Buffer& remote, size_t mtu,
                       Random& random) {
  for (const size_t length :
       {size_t{0}, size_t{1}, size_t{7}, mtu - 1, mtu, mtu + 1, 2 * mtu, 3 * mtu + 5, size_t{70001}}) {
    for (const ibv_wr_opcode opcode :
         {IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ}) {
      INFO("opcode " << opcode << ", length " << length);
      random.fill(local.bytes);
      random.fill(remote.bytes);
      const bool read = opcode == IBV_WR_RDMA_READ, uses_receive = !read && opcode != IBV_WR_RDMA_WRITE;
      const size_t here = random.below(5000), there = random.below(5000);
      const Buffer &from = read ? remote : local, &to = read ? local : remote;
      Bytes expected(to.bytes.begin(), to.bytes.end());
      std::ranges::copy(from.part(read ? there : here, length), &expected[read ? here : there]);

      if (uses_receive) b.receive(split(remote, there, length + random.below(9), random));
      const bool by_inline = !read && length <= 512 && random.one_in(2);
      REQUIRE(a.post(opcode, split(local, here, length, random), remote.sge(there, length),
                     by_inline ? IBV_SEND_INLINE : 0) == 0);
      if (by_inline) random.fill(local.bytes);  // it has been copied already
      const ibv_wc sent = a.sent();
      REQUIRE(sent.status == IBV_WC_SUCCESS);
      CHECK((sent.qp_num == a.qp->qp_num && (!read || sent.byte_len == length)));
      REQUIRE_SAME(to.bytes, expected);
      if (!uses_receive) continue;
      const ibv_wc wc = b.received();
      CHECK((wc.status == IBV_WC_SUCCESS && wc.byte_len == length && wc.qp_num == b.qp->qp_num));
      CHECK(wc.opcode == (opcode == IBV_WR_RDMA_WRITE_WITH_IMM ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV));
      CHECK((opcode == IBV_WR_SEND ? wc.wc_flags == 0 : wc.wc_flags == IBV_WC_WITH_IMM && wc.imm_data == 0x11223344));
    }
  }
}

TEST_CASE("every byte of every operation arrives, and no other changes, at every MTU") {
  const Daemon* daemon = Daemon::with_workers(GENERATE(1, 2));
  if (daemon == nullptr) return;
  Random random;
  Device one(0), other(GENERATE(1, 0));  // the second time, a device talks to itself
  const Qp &a = one.add_qp(), &b = other.add_qp();
  // Unaligned, so that transfers cross between the copied and the mapped path.
  Bytes here(80000), there(80000);
  const Buffer local = one.adopt(here.data(), here.size()), remote = other.adopt(there.data(), there.size());
  for (const ibv_mtu mtu : {IBV_MTU_256, IBV_MTU_512, IBV_MTU_1024, IBV_MTU_2048, IBV_MTU_4096}) {
    connect(a, b, {mtu});
    compare_transfers(a, b, local, remote, size_t{128} << mtu, random);
  }
}

TEST_CASE("a message of 2 GiB arrives whole, and one byte more is refused") {
  constexpr size_t kSize = 1ULL << 31;
  Link link(Daemon::with_one_worker(), {IBV_MTU_4096});
  const Buffer source = link.initiator.buffer(kSize), target = link.target.buffer(kSize);
  const std::span words(reinterpret_cast<uint64_t*>(source.bytes.data()), kSize / 8);
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_SEND, IBV_WR_RDMA_READ}) {
    for (uint64_t i = opcode; uint64_t & word : words) word = i++;
    if (opcode == IBV_WR_SEND) link.b.receive({target.all()});
    if (opcode == IBV_WR_RDMA_READ) connect(link.a, link.b, {IBV_MTU_256});  // half of all PSNs
    REQUIRE(link.a.run(opcode, {source.all()}, target.all()) == IBV_WC_SUCCESS);
    REQUIRE(std::memcmp(source.bytes.data(), target.bytes.data(), kSize) == 0);
    if (opcode == IBV_WR_SEND) CHECK(link.b.received().byte_len == kSize);
  }
  CHECK(link.a.run(IBV_WR_RDMA_WRITE, {source.all(), source.sge(0, 1)}, target.all()) == IBV_WC_LOC_LEN_ERR);
}

TEST_CASE("QPs on two workers share a CQ, and frames cross between them without loss") {
  const std::optional<std::string> cores = need_two_cores();
  if (!cores) return;
  const Daemon daemon(*cores + GENERATE(" --idle sleep", " --idle poll"));
  constexpr size_t kQps = 9, kMessages = 25, kSize = 100'000;
  Device one(0), other(1);
  const Buffer source = one.buffer(kQps * kMessages * kSize).fill(), target = other.buffer(source.bytes.size());
  ibv_qp_init_attr shared{};
  shared.send_cq = shared.recv_cq = ibv_create_cq(one.context, kQps * kMessages, nullptr, nullptr, 0);
  shared.cap = {kMessages, 1, 1, 1, 0};
  shared.qp_type = IBV_QPT_RC;
  std::vector<Qp> senders;
  for (size_t i = 0; i < kQps; i++) senders.emplace_back(ibv_create_qp(one.pd, &shared));
  other.add_qp();  // so that each connection has its ends on different workers
  // With no timeout there are no probes, which a worker that is merely slow can set off.
  for (const Qp& sender : senders) connect(sender, other.add_qp(), {IBV_MTU_4096, 0, 0});
  for (size_t i = 0; i < kQps * kMessages; i++) {
    REQUIRE(senders[i % kQps].post(IBV_WR_RDMA_WRITE, {source.sge(i * kSize, kSize)}, target.sge(i * kSize, 0)) == 0);
  }
  std::map<uint32_t, size_t> completed;
  for (size_t i = 0; i < kQps * kMessages; i++) {
    const ibv_wc wc = senders[0].sent();
    completed[wc.qp_num] += wc.status == IBV_WC_SUCCESS ? 1 : 0;
  }
  for (const Qp& sender : senders) CHECK(completed[sender.qp->qp_num] == kMessages);
  CHECK_SAME(target.bytes, source.bytes);
  for (const std::string worker : {"/workers/0/", "/workers/1/"}) {
    CHECK(daemon.count(worker + "qps") >= kQps);
    CHECK(daemon.count(worker + "frames_steered") > 0);
    CHECK(daemon.count(worker + "frames_handed_off") == 0);
    CHECK(daemon.count(worker + "recoveries") == 0);
  }
  CHECK(shell("grep -l '^Name:.worker' /proc/" + std::to_string(daemon.pid()) +
              "/task/*/status | xargs grep -h Cpus_allowed_list | cut -f2 | sort -n | paste -sd,")
            .text == cores->substr(8) + "\n");
}

TEST_CASE("atomics from QPs on two workers are atomic, on both memory paths") {
  const Daemon* daemon = Daemon::with_workers(2);
  if (daemon == nullptr) return;
  Link link(*daemon);
  const Qp &d = link.target.add_qp(), &c = link.initiator.add_qp();
  connect(c, d);
  uint64_t on_stack = 0;
  const Buffer counter = GENERATE(false, true) ? link.target.adopt(&on_stack, 8) : link.remote;
  for (int round = 0; round < 20; round++) {
    for (int i = 0; i < 400; i++)
      (i % 2 == 0 ? link.a : c).post(IBV_WR_ATOMIC_FETCH_AND_ADD, {link.local.sge(0, 8)}, counter.all());
    for (int i = 0; i < 400; i++) REQUIRE((i % 2 == 0 ? link.a : c).sent().status == IBV_WC_SUCCESS);
  }
  ibv_send_wr swap{};
  swap.opcode = IBV_WR_ATOMIC_CMP_AND_SWP;
  swap.wr.atomic = {counter.all().addr, 8000, 5, counter.mr->rkey};
  link.a.post(swap, {link.local.sge(0, 8)});
  CHECK(link.a.sent().opcode == IBV_WC_COMP_SWAP);
  CHECK(*reinterpret_cast<uint64_t*>(link.local.bytes.data()) == 8000);
  CHECK(*reinterpret_cast<uint64_t*>(counter.bytes.data()) == 5);
}

TEST_CASE("a sleeping daemon loses no wake-up") {
  const Daemon* daemon = Daemon::with_workers(GENERATE(1, 2));
  if (daemon == nullptr) return;
  Random random;
  Link link(*daemon, {.timeout = 0});  // no timer can cover for a lost one
  for (int i = 0; i < 4000; i++) {
    const auto until = std::chrono::steady_clock::now() + std::chrono::nanoseconds(80'000 + random.below(60'000));
    while (std::chrono::steady_clock::now() < until) std::this_thread::yield();
    REQUIRE(link.a.run(IBV_WR_RDMA_WRITE, {}) == IBV_WC_SUCCESS);
  }
  // It does sleep: every thread is found waiting.
  CHECK(eventually([&] {
    return shell("cut -d' ' -f3 /proc/" + std::to_string(daemon->pid()) + "/task/*/stat | sort -u").text == "S\n";
  }));
}

TEST_CASE_METHOD(Link, "timers wake a sleeping daemon") {
  SECTION("a late receive is found by an RNR retry") {
    const uint64_t before = daemon.count("/workers/0/rnr_naks_sent");
    a.post(IBV_WR_SEND, {local.sge(0, 8)});
    CHECK(eventually([&] { return daemon.count("/workers/0/rnr_naks_sent") > before + 2; }));
    b.receive({remote.all()});
    CHECK(a.sent().status == IBV_WC_SUCCESS);
  }
  SECTION("RNR retries run out, and the responder is not affected") {
    connect(a, b, {.rnr_retries = 2});
    CHECK(a.run(IBV_WR_SEND, {}) == IBV_WC_RNR_RETRY_EXC_ERR);
    CHECK(b.state() == IBV_QPS_RTS);
  }
  SECTION("retries run out when the peer has gone, and its frames are counted") {
    const auto resends = [&] { return daemon.count("/drops/unknown_qp") - daemon.count("/workers/0/probes"); };
    const uint64_t before = resends();
    connect(a, b, {.timeout = 10, .retries = 3});
    REQUIRE(ibv_destroy_qp(b.qp) == 0);
    CHECK(a.run(IBV_WR_SEND, {}) == IBV_WC_RETRY_EXC_ERR);
    CHECK(resends() == before + 4);
  }
}

TEST_CASE_METHOD(Link, "a completion channel gives one event for each arming") {
  ibv_comp_channel* channel = ibv_create_comp_channel(target.context);
  const Qp& receiver = target.add_qp(nullptr, channel);
  connect(a, receiver);
  const auto event_after_send = [&](unsigned flags) {
    receiver.receive();
    a.post(IBV_WR_SEND, {}, {}, flags);
    a.sent();  // the ACK left after the event
    receiver.received();
    pollfd watch{channel->fd, POLLIN, 0};
    if (poll(&watch, 1, 0) == 0) return false;
    ibv_cq* cq = nullptr;
    void* user = nullptr;
    REQUIRE(ibv_get_cq_event(channel, &cq, &user) == 0);
    ibv_ack_cq_events(cq, 1);
    return cq == receiver.qp->recv_cq && user == &receiver;
  };
  CHECK_FALSE(event_after_send(0));
  ibv_req_notify_cq(receiver.qp->recv_cq, 0);
  CHECK(event_after_send(0));
  CHECK_FALSE(event_after_send(0));
  ibv_req_notify_cq(receiver.qp->recv_cq, 1);
  CHECK_FALSE(event_after_send(0));
  CHECK(event_after_send(IBV_SEND_SOLICITED));

  ibv_cq* cq = receiver.qp->recv_cq;
  CHECK(ibv_destroy_comp_channel(channel) == EBUSY);
  CHECK(ibv_destroy_cq(cq) == EBUSY);
  CHECK(ibv_destroy_qp(receiver.qp) == 0);
  CHECK(ibv_destroy_cq(cq) == 0);
  CHECK(ibv_destroy_comp_channel(channel) == 0);
}

TEST_CASE_METHOD(Link, "resetting or destroying a QP removes its completions, and no others") {
  ibv_qp_init_attr wanted{nullptr, a.qp->send_cq, a.qp->recv_cq, nullptr, {8, 8, 1, 1, 0}, IBV_QPT_RC, 0};
  const Qp leaving(ibv_create_qp(initiator.pd, &wanted));
  REQUIRE((a.move_to(IBV_QPS_ERR) == 0 && leaving.move_to(IBV_QPS_ERR) == 0));
  for (uint64_t id = 0; id < 6; id++) {
    const Qp& qp = id % 2 == 0 ? a : leaving;
    ibv_send_wr wr{};
    wr.wr_id = id;
    qp.post(wr);
    qp.state();
    qp.state();  // by the second command, the worker has given the QP its turn
  }
  REQUIRE((GENERATE(false, true) ? leaving.move_to(IBV_QPS_RESET) : ibv_destroy_qp(leaving.qp)) == 0);
  for (const uint64_t id : {0, 2, 4}) CHECK(a.sent().wr_id == id);
  CHECK(a.quiet());
}

TEST_CASE_METHOD(Link, "a program that spins on the last byte of a WRITE finds the rest in place") {
  const size_t length = GENERATE(1000, 2 * kPage);
  Bytes heap(length);  // its end takes the copied path
  const Buffer sink = GENERATE(false, true) ? target.adopt(heap.data(), length) : remote;
  for (int round = 1; round < 3000; round++) {
    const uint8_t value = round % 255 + 1;
    std::ranges::fill(local.bytes, value);
    a.post(IBV_WR_RDMA_WRITE, {local.sge(0, length)}, sink.all());
    REQUIRE(eventually([&] { return std::atomic_ref(sink.bytes[length - 1]).load() == value; }));
    REQUIRE(all_equal(sink.part(0, length), value));
    a.sent();
  }
}

TEST_CASE_METHOD(Link, "posting") {
  SECTION("a list stops at the first request that does not fit, and unsignaled work completes quietly") {
    REQUIRE(a.move_to(IBV_QPS_SQD) == 0);
    std::vector<ibv_send_wr> list(257);
    for (size_t i = 0; i < 256; i++) list[i].next = &list[i + 1];
    list[255].wr_id = 99;
    list[255].send_flags = IBV_SEND_SIGNALED;
    ibv_send_wr* bad = nullptr;
    CHECK(ibv_post_send(a.qp, list.data(), &bad) == ENOMEM);
    CHECK(bad == &list[256]);
    REQUIRE(a.move_to(IBV_QPS_RTS) == 0);
    CHECK(a.sent().wr_id == 99);
  }
  SECTION("what the QP was not made for is refused") {
    CHECK(a.post(IBV_WR_SEND, std::vector(9, local.sge(0, 1))) == EINVAL);
    CHECK(a.post(IBV_WR_SEND, {local.sge(0, 2000)}, {}, IBV_SEND_INLINE) == EINVAL);
    CHECK(a.post(IBV_WR_TSO, {}) == EINVAL);
    CHECK(a.run(IBV_WR_RDMA_WRITE, {}) == IBV_WC_SUCCESS);
  }
  SECTION("RESET discards work without completions, and takes none") {
    a.receive();
    a.post(IBV_WR_SEND, {});
    REQUIRE(a.move_to(IBV_QPS_RESET) == 0);
    CHECK(a.post(IBV_WR_SEND, {}) == EINVAL);
    CHECK_THROWS(a.receive());
    REQUIRE(a.move_to(IBV_QPS_ERR) == 0);
  }
  SECTION("a send that is posted in INIT waits for RTS, or is flushed") {
    ibv_qp_attr to{};
    ibv_qp_init_attr unused{};
    REQUIRE(ibv_query_qp(a.qp, &to, 0, &unused) == 0);
    const auto step = [&](ibv_qp_state state, int mask) {
      to.qp_state = state;
      REQUIRE(ibv_modify_qp(a.qp, &to, IBV_QP_STATE | mask) == 0);
    };
    step(IBV_QPS_RESET, 0);
    step(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    REQUIRE(a.post(IBV_WR_RDMA_WRITE, {local.sge(0, 8)}, remote.sge(0, 8)) == 0);
    step(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                          IBV_QP_MIN_RNR_TIMER);
    REQUIRE(a.post(IBV_WR_RDMA_WRITE, {local.sge(8, 8)}, remote.sge(8, 8)) == 0);
    CHECK((a.quiet() && all_equal(remote.bytes, 0)));
    const bool fails = GENERATE(false, true);
    fails ? step(IBV_QPS_ERR, 0)
          : step(IBV_QPS_RTS,
                 IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
    for (int request = 0; request < 2; request++) CHECK(a.sent().status == (fails ? IBV_WC_WR_FLUSH_ERR : kOk));
    CHECK((first_difference(remote.part(0, 16), local.part(0, 16)) == -1) == !fails);
  }
  SECTION("ERR flushes what is queued and what comes later") {
    a.receive();
    a.post(IBV_WR_SEND, {});
    REQUIRE(a.move_to(IBV_QPS_ERR) == 0);
    for (int round = 0; round < 2; round++) {
      CHECK(a.sent().status == IBV_WC_WR_FLUSH_ERR);
      CHECK(a.received().status == IBV_WC_WR_FLUSH_ERR);
      if (round == 1) break;
      a.receive();
      a.post(IBV_WR_SEND, {});
    }
  }
  SECTION("ibv_wr_* posts all or nothing") {
    ibv_qp_ex* qp = ibv_qp_to_qp_ex(a.qp);
    qp->wr_flags = IBV_SEND_SIGNALED;
    for (const size_t length : {2000, 8}) {
      ibv_wr_start(qp);
      ibv_wr_atomic_write(qp, remote.mr->rkey, remote.sge(length, 0).addr, local.bytes.data());
      ibv_wr_rdma_write(qp, remote.mr->rkey, remote.all().addr);
      ibv_wr_set_inline_data(qp, local.bytes.data(), length);
      CHECK(ibv_wr_complete(qp) == (length == 8 ? 0 : EINVAL));
    }
    CHECK(a.sent().opcode == IBV_WC_ATOMIC_WRITE);
    CHECK(a.sent().opcode == IBV_WC_RDMA_WRITE);
    CHECK_SAME(remote.part(8, 8), local.part(0, 8));
    CHECK(all_equal(remote.part(16, 4000), 0));
  }
  CHECK(a.quiet());
}

}  // namespace
}  // namespace roced::test
