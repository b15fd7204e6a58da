#include <fcntl.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "tests/support/verbs.h"

namespace roced::test {
namespace {

ibv_xrcd* open_domain(const Device& device, int fd, int flags = O_CREAT) {
  ibv_xrcd_init_attr wanted{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, fd, flags};
  return ibv_open_xrcd(device.context, &wanted);
}

ibv_qp* create_receive_qp(ibv_xrcd* domain) {
  ibv_qp_init_attr_ex wanted{};
  wanted.qp_type = IBV_QPT_XRC_RECV;
  wanted.comp_mask = IBV_QP_INIT_ATTR_XRCD;
  wanted.xrcd = domain;
  return ibv_create_qp_ex(domain->context, &wanted);
}

ibv_qp* open_receive_qp(ibv_xrcd* domain, uint32_t number) {
  ibv_qp_open_attr wanted{IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE, number, domain, nullptr,
                          IBV_QPT_XRC_RECV};
  return ibv_open_qp(domain->context, &wanted);
}

// What one process has on roced1: a context, the file's domain, and an SRQ with a buffer.
struct Member {
  explicit Member(int file) : domain(open_domain(device, file)) {
    ibv_srq_init_attr_ex wanted{};
    wanted.attr = {64, 1, 0};
    wanted.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
    wanted.srq_type = IBV_SRQT_XRC;
    wanted.pd = device.pd;
    wanted.xrcd = domain;
    wanted.cq = cq;
    srq = ibv_create_srq_ex(device.context, &wanted);
    if (srq == nullptr || ibv_get_srq_num(srq, &number) != 0) throw std::runtime_error("no XRC SRQ");
  }

  int post_receive() const {
    ibv_sge sge = buffer.all();
    ibv_recv_wr wr{0, nullptr, &sge, 1}, *bad = nullptr;
    return ibv_post_srq_recv(srq, &wr, &bad);
  }
  std::optional<ibv_wc> received() const {
    ibv_wc wc{};
    return eventually([&] { return ibv_poll_cq(cq, 1, &wc) == 1; }) ? std::optional(wc) : std::nullopt;
  }

  Device device{1};
  ibv_xrcd* domain;
  ibv_cq* cq = ibv_create_cq(device.context, 64, nullptr, nullptr, 0);
  Buffer buffer = device.buffer(4 * kPage);
  ibv_srq* srq = nullptr;
  uint32_t number = 0;
};

// A send QP on roced0, connected to a receive QP that the first member of a domain has made.
struct Xrc {
  explicit Xrc(const Daemon& on = Daemon::with_one_worker()) : daemon(on) {
    REQUIRE((sender.qp != nullptr && target.qp != nullptr));
    connect(sender, target);
  }

  ibv_qp* create_send_qp() const {
    ibv_qp_init_attr wanted{};
    wanted.send_cq = ibv_create_cq(initiator.context, 64, nullptr, nullptr, 0);
    wanted.cap = {64, 0, 1, 0, 0};
    wanted.qp_type = IBV_QPT_XRC_SEND;
    return ibv_create_qp(initiator.pd, &wanted);
  }
  ibv_wc_status run(ibv_wr_opcode opcode, uint32_t srq, size_t length, const ibv_sge& remote = {}) const {
    ibv_send_wr wr{};
    wr.opcode = opcode;
    wr.qp_type.xrc.remote_srqn = srq;
    wr.wr.rdma = {remote.addr, remote.lkey};
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) wr.wr.atomic = {remote.addr, 1, 0, remote.lkey};
    REQUIRE(sender.post(wr, {local.sge(0, length)}) == 0);
    return sender.sent().status;
  }
  nlohmann::json listed(uint32_t qpn) const {
    nlohmann::json rows = nlohmann::json::array();
    for (const auto& row : nlohmann::json::parse(daemon.roce("qp --json").text)) {
      if (row.at("qpn") == qpn) rows.push_back(row);
    }
    return rows;
  }

  const Daemon& daemon;
  TemporaryDirectory directory;
  ipc::Fd file{open((directory / "domain").c_str(), O_RDONLY | O_CREAT | O_CLOEXEC, 0600)};
  Device initiator{0};
  Buffer local = initiator.buffer(4 * kPage).fill();
  std::optional<Member> first{std::in_place, file.get()};
  Qp sender{create_send_qp()}, target{create_receive_qp(first->domain)};
};

TEST_CASE("xrc: one connection reaches the SRQs and the memory of two contexts") {
  const Daemon* daemon = Daemon::with_workers(GENERATE(1, 2));
  if (daemon == nullptr) return;
  Xrc xrc(*daemon);
  Member second(xrc.file.get());
  for (const Member* member : {&*xrc.first, &second, &*xrc.first}) {
    for (const size_t length : {size_t{8}, size_t{300}, 3 * kPage}) {
      xrc.local.fill(member->number + length);
      REQUIRE(member->post_receive() == 0);
      CHECK(xrc.run(IBV_WR_SEND, member->number, length) == kOk);
      const ibv_wc wc = member->received().value_or(ibv_wc{});
      CHECK((wc.status == kOk && wc.byte_len == length && wc.qp_num == xrc.target.qp->qp_num));
      CHECK_SAME(member->buffer.part(0, length), xrc.local.part(0, length));
    }
    xrc.local.fill(7);
    CHECK(xrc.run(IBV_WR_RDMA_WRITE, member->number, 5000, member->buffer.all()) == kOk);
    CHECK_SAME(member->buffer.part(0, 5000), xrc.local.part(0, 5000));
    member->buffer.fill(8);
    CHECK(xrc.run(IBV_WR_RDMA_READ, member->number, 5000, member->buffer.all()) == kOk);
    CHECK_SAME(member->buffer.part(0, 5000), xrc.local.part(0, 5000));
    std::ranges::fill(member->buffer.part(0, 8), 0);
    CHECK(xrc.run(IBV_WR_ATOMIC_FETCH_AND_ADD, member->number, 8, member->buffer.all()) == kOk);
    CHECK(*reinterpret_cast<uint64_t*>(member->buffer.bytes.data()) == 1);
  }
}

TEST_CASE_METHOD(Xrc, "xrc: a key must be of the SRQ's PD, and every context with the QP open hears of the error") {
  Member second(file.get());
  const Qp opened(open_receive_qp(second.domain, target.qp->qp_num));
  REQUIRE(opened.qp != nullptr);
  CHECK(run(IBV_WR_RDMA_WRITE, second.number, 8, first->buffer.all()) == kRefused);
  CHECK(opened.state() == IBV_QPS_ERR);
  const std::vector<int> events{IBV_EVENT_QP_ACCESS_ERR, IBV_EVENT_QP_LAST_WQE_REACHED};
  CHECK(first->device.events() == events);
  CHECK(second.device.events() == events);
  CHECK_SAME(first->buffer.part(0, 8), Bytes(8));

  connect(sender, opened);
  CHECK(run(IBV_WR_RDMA_WRITE, second.number, 8, second.buffer.all()) == kOk);
}

TEST_CASE_METHOD(Xrc, "xrc: an SRQ of another domain, or one that has gone, is an invalid request") {
  Member stranger(-1);
  CHECK((open_receive_qp(stranger.domain, target.qp->qp_num) == nullptr && errno == EINVAL));
  REQUIRE((stranger.post_receive() == 0 && first->post_receive() == 0));
  const bool destroyed = GENERATE(false, true);
  if (destroyed) REQUIRE(ibv_destroy_srq(first->srq) == 0);
  CHECK(run(IBV_WR_SEND, destroyed ? first->number : stranger.number, 8) == IBV_WC_REM_INV_REQ_ERR);
  CHECK(listed(target.qp->qp_num).at(0).at("failure").at("reason") == "bad_xrc_srq");
}

TEST_CASE_METHOD(Xrc, "xrc: a receive QP lasts until its last handle has gone") {
  Member second(file.get());
  const uint32_t number = target.qp->qp_num;
  ibv_qp* opened = open_receive_qp(second.domain, number);
  REQUIRE(opened != nullptr);
  CHECK(listed(number).size() == 2);
  CHECK(listed(number).at(0).at("type") == "XRC_RECV");
  CHECK(listed(sender.qp->qp_num).at(0).at("type") == "XRC_SEND");
  if (GENERATE(false, true)) REQUIRE(ibv_destroy_qp(target.qp) == 0);
  first.reset();
  CHECK(run(IBV_WR_RDMA_WRITE, second.number, 8, second.buffer.all()) == kOk);
  REQUIRE(ibv_destroy_qp(opened) == 0);
  CHECK(listed(number).empty());
  CHECK(open_receive_qp(second.domain, number) == nullptr);
}

TEST_CASE_METHOD(Xrc, "xrc: another process takes messages through the QP, and its death spares the rest") {
  const ipc::Fd page = ipc::make_sealed_memory("test", kPage);
  const ipc::Mapping shared = ipc::Mapping::shared(page.get(), kPage);
  auto& [number, count] = *reinterpret_cast<std::array<std::atomic<uint32_t>, 2>*>(shared.data());
  const auto serve = [this, number = &number, count = &count] {
    const Member own(file.get());
    for (*number = own.number; own.post_receive() == 0 && own.received(); ++*count) {
      if (!std::ranges::equal(own.buffer.part(0, 3000), pattern(3000, 1))) break;
    }
    return false;
  };
  const Child child(serve);
  REQUIRE(eventually([number = &number] { return *number != 0; }));
  for (int i = 0; i < 10; i++) CHECK(run(IBV_WR_SEND, number, 3000) == kOk);
  CHECK(eventually([count = &count] { return *count == 10; }));

  kill(child.pid(), SIGKILL);
  const uint32_t gone = number;
  CHECK(eventually([&] { return run(IBV_WR_RDMA_WRITE, gone, 0) == IBV_WC_REM_INV_REQ_ERR; }));
  connect(sender, target);
  CHECK(run(IBV_WR_RDMA_WRITE, first->number, 8, first->buffer.all()) == kOk);
}

TEST_CASE_METHOD(Xrc, "xrc: a domain opens as a file does, and closes after its objects") {
  const Device& device = first->device;
  CHECK((open_domain(device, file.get(), O_CREAT | O_EXCL) == nullptr && errno == EINVAL));
  CHECK((open_domain(device, -1, 0) == nullptr && errno == EINVAL));
  CHECK((open_domain(device, 1 << 30) == nullptr && errno == EBADF));
  CHECK((open_domain(initiator, file.get(), 0) == nullptr && errno == EAGAIN));  // that is another device
  ibv_xrcd* again = open_domain(device, file.get(), 0);
  REQUIRE(again != nullptr);
  CHECK(ibv_close_xrcd(again) == 0);

  CHECK(ibv_destroy_cq(first->cq) == EBUSY);
  CHECK(ibv_close_xrcd(first->domain) == EBUSY);
  CHECK(ibv_destroy_srq(first->srq) == 0);
  CHECK(ibv_destroy_cq(first->cq) == 0);
  CHECK(ibv_close_xrcd(first->domain) == EBUSY);
  CHECK(ibv_destroy_qp(target.qp) == 0);
  CHECK(ibv_close_xrcd(first->domain) == 0);
  CHECK((open_domain(device, file.get(), 0) == nullptr && errno == EAGAIN));
}

TEST_CASE_METHOD(Xrc, "xrc: another user with the same file has a domain apart") {
  if (geteuid() != 0) return skip("only root can become another user");
  Child child([&] {
    become_ordinary_user();
    const Device device(1);
    if (open_domain(device, file.get(), 0) != nullptr || errno != EAGAIN) return false;
    ibv_xrcd* domain = open_domain(device, file.get());
    return domain != nullptr && open_receive_qp(domain, target.qp->qp_num) == nullptr &&
           create_receive_qp(domain) != nullptr;
  });
  CHECK(child.succeeded());
}

TEST_CASE_METHOD(Xrc, "xrc: each object refuses what is for another kind") {
  ibv_recv_wr receive{}, *bad = nullptr;
  CHECK(ibv_post_recv(sender.qp, &receive, &bad) == EINVAL);
  CHECK(ibv_post_recv(target.qp, &receive, &bad) == EINVAL);
  CHECK(target.post(IBV_WR_SEND, {}) == EINVAL);
  const ibv_sge sink = local.all();
  CHECK(roced_post_read_invalidate(sender.qp, &sink, 0, 0, 0, 0) == EOPNOTSUPP);
  ibv_qp_init_attr plain{nullptr, first->cq, first->cq, first->srq, {1, 1, 1, 1, 0}, IBV_QPT_RC, 0};
  CHECK((ibv_create_qp(first->device.pd, &plain) == nullptr && errno == EINVAL));
}

}  // namespace
}  // namespace roced::test
