// SRQs, resized and extended CQs, and domains, through a real daemon.
#include <poll.h>
#include <sys/stat.h>

#include <csignal>
#include <set>
#include <thread>

#include "tests/system/other_qps.h"

namespace roced::test {
namespace {

ibv_srq* make_srq(ibv_pd* pd, uint32_t depth) {
  ibv_srq_init_attr wanted{nullptr, {depth, 1, 0}};
  ibv_srq* srq = ibv_create_srq(pd, &wanted);
  REQUIRE(srq != nullptr);
  return srq;
}

int post_shared(ibv_srq* srq, uint64_t id, ibv_sge buffer) {
  ibv_recv_wr wr{id, nullptr, &buffer, 1};
  ibv_recv_wr* bad = nullptr;
  return ibv_post_srq_recv(srq, &wr, &bad);
}

int modify_shared(ibv_srq* srq, int mask, uint32_t value) {
  ibv_srq_attr attributes{value, 0, value};
  return ibv_modify_srq(srq, &attributes, mask);
}

TEST_CASE_METHOD(Link, "an SRQ has its own PD, a limit, and a last event for each QP") {
  ibv_pd* own = ibv_alloc_pd(target.context);
  const Buffer buffers = target.buffer(kPage, kLocalWrite, own);
  ibv_srq* srq = make_srq(own, 4);
  const Qp shared = make_qp(target.pd, IBV_QPT_RC, srq);
  connect(a, shared);
  CHECK_THROWS(shared.receive());
  for (uint64_t id = 0; id < 4; id++) REQUIRE(post_shared(srq, id, buffers.all()) == 0);
  CHECK(post_shared(srq, 4, buffers.all()) == ENOMEM);
  CHECK(modify_shared(srq, IBV_SRQ_LIMIT, 5) == EINVAL);
  CHECK(modify_shared(srq, IBV_SRQ_MAX_WR, 2) == EINVAL);
  REQUIRE(modify_shared(srq, IBV_SRQ_LIMIT, 3) == 0);
  for (uint64_t id = 0; id < 3; id++) {
    REQUIRE(a.run(IBV_WR_SEND, {local.sge(0, 2000)}) == IBV_WC_SUCCESS);
    CHECK(shared.received().wr_id == id);
    CHECK(target.events() == (id == 1 ? std::vector<int>{IBV_EVENT_SRQ_LIMIT_REACHED} : std::vector<int>{}));
  }
  ibv_srq_attr now{};
  REQUIRE(ibv_query_srq(srq, &now) == 0);
  CHECK((now.max_wr == 4 && now.srq_limit == 0));

  REQUIRE(shared.move_to(IBV_QPS_ERR) == 0);
  CHECK(shared.quiet());  // the last receive stays in the SRQ
  CHECK(target.events() == std::vector<int>{IBV_EVENT_QP_LAST_WQE_REACHED});
  const Qp datagrams = make_datagram_qp(target.pd, srq), sender = make_datagram_qp(initiator.pd);
  send_to(sender, make_address(initiator.pd, gid_of(target.context)), datagrams.qp->qp_num, local.sge(0, 8));
  CHECK(datagrams.received().wr_id == 3);
  CHECK(ibv_destroy_srq(srq) == EBUSY);
  CHECK((ibv_destroy_qp(shared.qp) == 0 && ibv_destroy_qp(datagrams.qp) == 0 && ibv_destroy_srq(srq) == 0));
}

TEST_CASE("an SRQ and a CQ that workers share lose nothing while they are resized under traffic") {
  const Daemon* daemon = Daemon::with_workers(2);
  if (daemon == nullptr) return;
  constexpr uint64_t kConnections = 4, kEach = 2000, kMessages = kConnections * kEach;
  Random random;
  Link link(*daemon);
  const Buffer slots = link.target.buffer(8 * kMessages);
  ibv_srq* srq = make_srq(link.target.pd, 64);
  ibv_cq* cq = ibv_create_cq(link.target.context, 256, nullptr, nullptr, 0);
  std::vector<const Qp*> senders;
  for (uint64_t i = 0; i < kConnections; i++) senders.push_back(&link.initiator.add_qp());
  for (const Qp* sender : senders) connect(*sender, make_qp(link.target.pd, IBV_QPT_RC, srq, cq));
  std::jthread sending([&] {
    for (uint64_t message = 0; message < kMessages; message++) {
      const Qp& sender = *senders[message % kConnections];
      if (message >= 100 * kConnections) sender.sent();
      sender.post(IBV_WR_SEND, {{address_of(&message), 8, 0}}, {}, IBV_SEND_INLINE);
    }
  });

  std::set<uint64_t> receives, messages;
  uint64_t posted = 0, refusals = 0;
  REQUIRE(eventually([&] {
    for (int i = 0; i < 100; i++) {
      while (posted < std::min(kMessages, receives.size() + 200) &&
             post_shared(srq, posted, slots.sge(8 * posted, 8)) == 0)
        posted++;
      refusals += modify_shared(srq, IBV_SRQ_MAX_WR, 1 + random.below(128)) == EINVAL ? 1 : 0;
      REQUIRE(ibv_resize_cq(cq, static_cast<int>(200 + random.below(1000))) == 0);
      for (ibv_wc wc{}; !random.one_in(50) && ibv_poll_cq(cq, 1, &wc) == 1;) {
        REQUIRE((wc.status == IBV_WC_SUCCESS && receives.insert(wc.wr_id).second));
        messages.insert(reinterpret_cast<uint64_t*>(slots.bytes.data())[wc.wr_id]);
      }
    }
    return receives.size() == kMessages;
  }));
  CHECK((messages.size() == kMessages && *messages.rbegin() == kMessages - 1));
  CHECK(refusals > 0);
}

TEST_CASE("a CQ keeps its entries through a resize, which is refused if they would not fit") {
  const Daemon* daemon = Daemon::with_workers(GENERATE(1, 2));
  if (daemon == nullptr) return;
  Link link(*daemon);
  ibv_cq* cq = ibv_create_cq(link.target.context, 16, nullptr, nullptr, 0);
  for (int i = 0; i < 2; i++) {
    const Qp qp = make_datagram_qp(link.target.pd, nullptr, cq);
    for (int n = 0; n < 4; n++) qp.receive();
    REQUIRE(qp.move_to(IBV_QPS_ERR) == 0);
  }
  CHECK(ibv_resize_cq(cq, 7) == EINVAL);
  CHECK(cq->cqe == 16);
  CHECK(ibv_resize_cq(cq, 8) == 0);
  CHECK(ibv_resize_cq(cq, 1000) == 0);
  CHECK(cq->cqe >= 1000);
  std::array<ibv_wc, 9> found{};
  CHECK(ibv_poll_cq(cq, found.size(), found.data()) == 8);
}

TEST_CASE_METHOD(Link, "a CQ that overruns says so, and stops its QP") {
  const Qp to = make_datagram_qp(target.pd, nullptr, ibv_create_cq(target.context, 2, nullptr, nullptr, 0));
  const Qp from = make_datagram_qp(initiator.pd);
  ibv_ah* address = make_address(initiator.pd, gid_of(target.context));
  for (int i = 0; i < 3; i++) {
    to.receive({remote.all()});
    send_to(from, address, to.qp->qp_num, local.sge(0, 8));
  }
  CHECK(eventually([&] { return to.state() == IBV_QPS_ERR; }));
  CHECK(target.events() == std::vector<int>{IBV_EVENT_CQ_ERR, IBV_EVENT_QP_FATAL});
}

TEST_CASE_METHOD(Link, "a ring that is freed gives its pages back, and the next in its place is empty") {
  const auto pages_in_use = [&] {
    struct stat file {};
    REQUIRE(fstat(initiator.context->cmd_fd, &file) == 0);
    return file.st_blocks / 8;
  };
  for (int round = 0; round < 3; round++) {
    const Qp& qp = initiator.add_qp();
    connect(qp, b);
    CHECK(qp.quiet());
    for (int i = 0; i < 256; i++) REQUIRE(qp.run(IBV_WR_RDMA_WRITE, {}) == IBV_WC_SUCCESS);
    const blkcnt_t full = pages_in_use();
    ibv_cq *sends = qp.qp->send_cq, *receives = qp.qp->recv_cq;
    REQUIRE((ibv_destroy_qp(qp.qp) == 0 && ibv_destroy_cq(sends) == 0 && ibv_destroy_cq(receives) == 0));
    CHECK(pages_in_use() < full - 16);
  }
}

TEST_CASE_METHOD(Link, "thousands of unread events all arrive, and in order") {
  constexpr int kEvents = 8000;
  ibv_comp_channel* channel = ibv_create_comp_channel(target.context);
  const std::array senders{&a, &initiator.add_qp()};
  const std::array receivers{&target.add_qp(nullptr, channel), &target.add_qp(nullptr, channel)};
  for (const int i : {0, 1}) connect(*senders[i], *receivers[i]);
  const auto source_of = [](unsigned event) { return std::popcount(event) % 2; };
  for (int event = 0; event < kEvents; event++) {
    const Qp& receiver = *receivers[source_of(event)];
    receiver.receive();
    ibv_req_notify_cq(receiver.qp->recv_cq, 0);
    REQUIRE(senders[source_of(event)]->run(IBV_WR_SEND, {}) == IBV_WC_SUCCESS);
    receiver.received();
  }
  pollfd readable{channel->fd, POLLIN, 0};
  for (int event = 0; event < kEvents; event++) {
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    REQUIRE((poll(&readable, 1, 30'000) == 1 && ibv_get_cq_event(channel, &cq, &context) == 0));
    REQUIRE(cq == receivers[source_of(event)]->qp->recv_cq);
  }
  CHECK(poll(&readable, 1, 0) == 0);
}

TEST_CASE_METHOD(Link, "an extended CQ gives every field, and times on the device's clock and the wall's") {
  ibv_cq_init_attr_ex wanted{};
  wanted.cqe = 16;
  wanted.wc_flags = uint64_t{IBV_WC_STANDARD_FLAGS} | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP |
                    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
  ibv_cq_ex* cq = ibv_create_cq_ex(target.context, &wanted);
  REQUIRE(cq != nullptr);
  const Qp to = make_qp(target.pd, IBV_QPT_RC, nullptr, ibv_cq_ex_to_cq(cq));
  ibv_poll_cq_attr polling{};
  CHECK(ibv_start_poll(cq, &polling) == ENOENT);
  const auto device_clock = [&] {
    ibv_values_ex values{IBV_VALUES_MASK_RAW_CLOCK, {}};
    REQUIRE(ibv_query_rt_values_ex(target.context, &values) == 0);
    return static_cast<uint64_t>(values.raw_clock.tv_nsec);
  };
  const uint64_t before = device_clock();
  connect(a, to);
  for (const size_t bytes : {11, 22}) {
    to.receive({remote.all()});
    REQUIRE(a.run(IBV_WR_SEND_WITH_IMM, {local.sge(0, bytes)}) == IBV_WC_SUCCESS);
  }
  REQUIRE(ibv_start_poll(cq, &polling) == 0);
  CHECK((cq->status == IBV_WC_SUCCESS && ibv_wc_read_opcode(cq) == IBV_WC_RECV && ibv_wc_read_byte_len(cq) == 11));
  CHECK((ibv_wc_read_imm_data(cq) == 0x11223344 && ibv_wc_read_wc_flags(cq) == IBV_WC_WITH_IMM));
  CHECK(ibv_wc_read_qp_num(cq) == to.qp->qp_num);
  const uint64_t first = ibv_wc_read_completion_ts(cq);
  REQUIRE(ibv_next_poll(cq) == 0);
  CHECK(ibv_wc_read_byte_len(cq) == 22);
  CHECK(std::ranges::is_sorted(std::array{before, first, ibv_wc_read_completion_ts(cq), device_clock()}));
  CHECK(std::abs(static_cast<int64_t>(ibv_wc_read_completion_wallclock_ns(cq) / 1'000'000'000) - time(nullptr)) < 600);
  // The same time on every reading, through several ticks of the kernel's clock.
  const uint64_t wall = ibv_wc_read_completion_wallclock_ns(cq), until = device_clock() + 30'000'000;
  int differences = 0;
  while (device_clock() < until) differences += ibv_wc_read_completion_wallclock_ns(cq) != wall ? 1 : 0;
  CHECK(differences == 0);
  CHECK(ibv_next_poll(cq) == ENOENT);
  ibv_end_poll(cq);
}

TEST_CASE("a thread may post while it polls, as another resets the QP") {
  CHECK(Child([] {
          const Link link;
          ibv_cq_init_attr_ex wanted{};
          wanted.cqe = 16;
          ibv_cq_ex* cq = ibv_create_cq_ex(link.initiator.context, &wanted);
          ibv_qp_init_attr_ex extended{};
          extended.send_cq = extended.recv_cq = ibv_cq_ex_to_cq(cq);
          extended.cap = {4, 4, 1, 1, 0};
          extended.qp_type = IBV_QPT_RC;
          extended.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
          extended.pd = link.initiator.pd;
          const Qp qp(ibv_create_qp_ex(link.initiator.context, &extended));
          connect(qp, link.b);
          qp.post(IBV_WR_RDMA_WRITE, {});
          ibv_poll_cq_attr none{};
          if (!eventually([&] { return ibv_start_poll(cq, &none) == 0; })) return false;
          const std::jthread resetting([&] { qp.move_to(IBV_QPS_RESET); });
          const bool reset = eventually([&] { return qp.state() == IBV_QPS_RESET; });
          ibv_wr_start(ibv_qp_to_qp_ex(qp.qp));
          ibv_wr_abort(ibv_qp_to_qp_ex(qp.qp));
          ibv_end_poll(cq);
          return reset;
        }).succeeded());
}

TEST_CASE("a CQ or channel that is in use stays so when the daemon has gone") {
  Daemon daemon;
  Device device(0);
  ibv_comp_channel* channel = ibv_create_comp_channel(device.context);
  ibv_qp* qp = device.add_qp(nullptr, channel).qp;
  ibv_cq* cq = qp->recv_cq;
  daemon.stop(SIGKILL);
  CHECK((ibv_destroy_comp_channel(channel) == EBUSY && ibv_destroy_cq(cq) == EBUSY));
  CHECK((ibv_destroy_qp(qp) == 0 && ibv_destroy_cq(cq) == 0 && ibv_destroy_comp_channel(channel) == 0));
}

TEST_CASE_METHOD(Link, "the ibv_wr calls gather, inline, invalidate and abort") {
  ibv_qp_ex *sender = ibv_qp_to_qp_ex(a.qp), *owner = ibv_qp_to_qp_ex(b.qp);
  sender->wr_flags = owner->wr_flags = IBV_SEND_SIGNALED;
  const std::array pieces{local.sge(100, 30), local.sge(0, 10)};
  const std::array<ibv_data_buf, 2> words{{{&local.bytes[200], 5}, {&local.bytes[300], 7}}};
  ibv_mw* window = target.window(IBV_MW_TYPE_2);
  REQUIRE(b.bind(window, over(remote, 0, 64)) == kOk);

  ibv_wr_start(sender);
  ibv_wr_rdma_write(sender, remote.mr->rkey, remote.sge(kPage, 0).addr);
  ibv_wr_set_sge_list(sender, 1, pieces.data());
  ibv_wr_abort(sender);
  b.receive({remote.sge(64, 64)});
  ibv_wr_start(sender);
  ibv_wr_rdma_write(sender, window->rkey, remote.all().addr);
  ibv_wr_set_sge_list(sender, pieces.size(), pieces.data());
  ibv_wr_send_inv(sender, window->rkey);
  ibv_wr_set_inline_data_list(sender, words.size(), words.data());
  REQUIRE(ibv_wr_complete(sender) == 0);
  CHECK((a.sent().status == kOk && a.sent().status == kOk && a.quiet()));
  const ibv_wc received = b.received();
  CHECK((received.byte_len == 12 && received.invalidated_rkey == window->rkey));
  CHECK_SAME(remote.part(0, 30), local.part(100, 30));
  CHECK_SAME(remote.part(30, 10), local.part(0, 10));
  CHECK_SAME(remote.part(64, 5), local.part(200, 5));
  CHECK_SAME(remote.part(69, 7), local.part(300, 7));
  CHECK(all_equal(remote.part(kPage, kPage), 0));

  REQUIRE(b.bind(window, over(remote, 0, 64)) == kOk);
  ibv_wr_start(owner);
  ibv_wr_local_inv(owner, window->rkey);
  REQUIRE((ibv_wr_complete(owner) == 0 && b.sent().status == kOk));
  check_access_error(IBV_WR_RDMA_WRITE, remote.through(window->rkey, 0, 8));
}

TEST_CASE_METHOD(Link, "a parent domain shares the keys of its PD, and holds on to what it is made of") {
  ibv_td_init_attr none{};
  ibv_parent_domain_init_attr wanted{};
  wanted.pd = ibv_alloc_pd(target.context);
  wanted.td = ibv_alloc_td(target.context, &none);
  ibv_pd* parent = ibv_alloc_parent_domain(target.context, &wanted);
  REQUIRE((wanted.td != nullptr && parent != nullptr));
  CHECK(ibv_dealloc_pd(wanted.pd) == EBUSY);
  CHECK(ibv_dealloc_td(wanted.td) == EBUSY);
  const Buffer buffer = target.buffer(kPage, kEverything, wanted.pd);
  CHECK(probe(buffer.sge(0, 8), IBV_WR_RDMA_WRITE, parent) == IBV_WC_SUCCESS);
  CHECK(probe(remote.sge(0, 8), IBV_WR_RDMA_WRITE, parent) == IBV_WC_REM_ACCESS_ERR);
  CHECK((ibv_dereg_mr(buffer.mr) == 0 && ibv_dealloc_pd(parent) == 0));
  CHECK((ibv_dealloc_td(wanted.td) == 0 && ibv_dealloc_pd(wanted.pd) == 0));
}

}  // namespace
}  // namespace roced::test
