// UC, UD, address handles and multicast, through a real daemon.
#include <arpa/inet.h>

#include "tests/system/other_qps.h"

namespace roced::test {
namespace {

ibv_gid group_gid(const char* text) {
  ibv_gid gid{};
  REQUIRE(inet_pton(AF_INET6, text, gid.raw) == 1);
  return gid;
}

TEST_CASE_METHOD(Link, "a datagram arrives behind its IP header, and can be answered") {
  const int gid_index = GENERATE(0, 1);
  const Qp from = make_datagram_qp(initiator.pd), to = make_datagram_qp(target.pd);
  std::ranges::fill(remote.bytes, 0xEE);
  to.receive({remote.sge(0, 10), remote.sge(10, 4126)});
  ibv_ah* address = make_address(initiator.pd, gid_of(target.context, gid_index), gid_index);
  REQUIRE(send_to(from, address, to.qp->qp_num, local.sge(0, 4096)) == IBV_WC_SUCCESS);
  ibv_wc wc = to.received();
  CHECK(wc.byte_len == kGrh + 4096);
  CHECK(wc.src_qp == from.qp->qp_num);
  CHECK(wc.wc_flags == IBV_WC_GRH);
  CHECK(wc.sl == (gid_index == 0 ? 2 : 1));  // UCX reads the IP version here
  CHECK_SAME(remote.part(kGrh, 4096), local.part(0, 4096));
  CHECK((gid_index == 0 ? all_equal(remote.part(0, 20), 0) && remote.bytes[20] == 0x45 : remote.bytes[0] >> 4 == 6));

  ibv_ah* back = ibv_create_ah_from_wc(target.pd, &wc, reinterpret_cast<ibv_grh*>(remote.bytes.data()), 1);
  REQUIRE(back != nullptr);
  from.receive({local.sge(kPage, 100)});
  CHECK(send_to(to, back, wc.src_qp, remote.sge(kGrh, 5)) == IBV_WC_SUCCESS);
  CHECK(from.received().byte_len == kGrh + 5);
}

TEST_CASE_METHOD(Link, "a datagram that cannot be taken is dropped, and costs no receive") {
  const Qp from = make_datagram_qp(initiator.pd), to = make_datagram_qp(target.pd);
  ibv_ah *address = make_address(initiator.pd, gid_of(target.context)),
         *own = make_address(initiator.pd, gid_of(initiator.context));
  const auto is_dropped = [&](const std::string& reason, ibv_ah* by, size_t bytes, uint32_t qkey) {
    const uint64_t before = daemon.count("/drops/" + reason);
    return send_to(from, by, to.qp->qp_num, local.sge(0, bytes), qkey) == IBV_WC_SUCCESS &&
           eventually([&] { return daemon.count("/drops/" + reason) == before + 1; }) && to.quiet();
  };
  CHECK(is_dropped("no_receive", address, 8, kQkey));
  to.receive({remote.sge(0, kGrh + 8)});
  CHECK(is_dropped("no_receive", address, 9, kQkey));
  CHECK(is_dropped("bad_qkey", address, 8, kQkey + 1));
  CHECK(is_dropped("wrong_path", own, 8, kQkey));
  CHECK(send_to(from, address, to.qp->qp_num, local.sge(0, 8), 0x80000000) == IBV_WC_SUCCESS);  // the QP's own Q_Key
  CHECK(to.received().byte_len == kGrh + 8);
}

TEST_CASE_METHOD(Link, "a failed datagram stops only the send queue, until the QP is moved on") {
  const Qp from = make_datagram_qp(initiator.pd), to = make_datagram_qp(target.pd);
  ibv_ah* address = make_address(initiator.pd, gid_of(target.context));
  ibv_ah* foreign = make_address(ibv_alloc_pd(initiator.context), gid_of(target.context));
  const auto fails_with = [&](ibv_wc_status status, ibv_wc_status expected) {
    CHECK(status == expected);
    CHECK(from.state() == IBV_QPS_SQE);
    CHECK(send_to(from, address, to.qp->qp_num, local.sge(0, 1)) == IBV_WC_WR_FLUSH_ERR);
    REQUIRE(from.move_to(IBV_QPS_RTS) == 0);
    to.receive({remote.all()});
    CHECK(send_to(from, address, to.qp->qp_num, local.sge(0, 1)) == IBV_WC_SUCCESS);
    CHECK(to.received().byte_len == kGrh + 1);
  };
  fails_with(send_to(from, address, to.qp->qp_num, local.sge(0, 4097)), IBV_WC_LOC_LEN_ERR);
  fails_with(send_to(from, address, to.qp->qp_num, local.through(0x100, 0, 8)), IBV_WC_LOC_PROT_ERR);
  fails_with(send_to(from, foreign, to.qp->qp_num, local.sge(0, 8)), IBV_WC_LOC_QP_OP_ERR);
  fails_with(from.run(IBV_WR_RDMA_WRITE, {local.sge(0, 8)}, remote.all()), IBV_WC_LOC_QP_OP_ERR);

  ibv_ah stale = *make_address(initiator.pd, gid_of(target.context));
  stale.handle += 65536;
  fails_with(send_to(from, &stale, to.qp->qp_num, local.sge(0, 8)), IBV_WC_LOC_QP_OP_ERR);
  CHECK(ibv_dealloc_pd(foreign->pd) == EBUSY);
  ibv_mw_bind bind{0, 0, over(local, 0, 8)};
  CHECK(ibv_bind_mw(from.qp, initiator.window(IBV_MW_TYPE_1), &bind) == EINVAL);
}

TEST_CASE("a multicast datagram reaches every member, on both devices and every worker") {
  const Daemon* daemon = Daemon::with_workers(GENERATE(1, 2));
  if (daemon == nullptr) return;
  const int gid_index = GENERATE(0, 1);
  const ibv_gid group = group_gid(gid_index == 0 ? "::ffff:239.1.2.3" : "ff0e::1234");
  Link link(*daemon);
  std::vector<Qp> members;
  for (int i = 0; i < 6; i++) {
    members.push_back(make_datagram_qp(i < 3 ? link.initiator.pd : link.target.pd));
    REQUIRE(ibv_attach_mcast(members.back().qp, &group, 0) == 0);
    REQUIRE(ibv_attach_mcast(members.back().qp, &group, 0) == 0);  // changes nothing
    for (int n = 0; n < 201; n++) members.back().receive({(i < 3 ? link.local : link.remote).sge(kPage, 100)});
  }
  CHECK(ibv_destroy_qp(members[5].qp) == EBUSY);
  CHECK(ibv_attach_mcast(link.a.qp, &group, 0) == EINVAL);
  REQUIRE(ibv_detach_mcast(members[5].qp, &group, 0) == 0);
  CHECK(ibv_detach_mcast(members[5].qp, &group, 0) == EINVAL);

  ibv_send_wr wr{};
  wr.opcode = IBV_WR_SEND;
  wr.wr.ud = {make_address(link.initiator.pd, group, gid_index), 0xFFFFFF, kQkey};
  // In rounds, because a worker that falls far behind loses datagrams rather than hold up the others.
  for (int round = 0; round < 4; round++) {
    for (uint32_t n = 0; n < 50; n++) REQUIRE(members[0].post(wr, {link.local.sge(0, n)}) == 0);
    for (const Qp& member : std::span(members).first(5)) {
      for (uint32_t n = 0; n < 50; n++) REQUIRE(member.received().byte_len == kGrh + n);
    }
  }
  for (const Qp& member : std::span(members).subspan(1)) CHECK(member.quiet());
}

TEST_CASE_METHOD(Link, "UC carries SENDs and WRITEs, and drops what a key refuses") {
  const Qp from = make_qp(initiator.pd, IBV_QPT_UC), to = make_qp(target.pd, IBV_QPT_UC);
  start_unreliable(from, &to);
  start_unreliable(to, &from);
  ibv_mw* window = target.window(IBV_MW_TYPE_2);
  REQUIRE(to.bind(window, over(remote, 0, kPage)) == IBV_WC_SUCCESS);
  to.receive();
  CHECK(from.run(IBV_WR_RDMA_WRITE_WITH_IMM, {local.sge(0, 3000)}, remote.through(window->rkey, 0, 3000)) ==
        IBV_WC_SUCCESS);
  CHECK(to.received().byte_len == 3000);
  CHECK_SAME(remote.part(0, 3000), local.part(0, 3000));

  REQUIRE(to.invalidate(window->rkey) == IBV_WC_SUCCESS);
  std::ranges::fill(remote.bytes, 0);
  to.receive({remote.sge(kPage, kPage)});
  CHECK(from.run(IBV_WR_RDMA_WRITE, {local.sge(0, 3000)}, remote.through(window->rkey, 0, 3000)) == IBV_WC_SUCCESS);
  CHECK(from.run(IBV_WR_SEND, {local.sge(0, 2500)}) == IBV_WC_SUCCESS);
  CHECK(to.received().byte_len == 2500);
  CHECK(all_equal(remote.part(0, kPage), 0));
  CHECK(to.state() == IBV_QPS_RTS);
  CHECK(target.events().empty());

  CHECK(from.run(GENERATE(IBV_WR_RDMA_READ, IBV_WR_SEND_WITH_INV), {local.sge(0, 8)}, remote.all()) ==
        IBV_WC_LOC_QP_OP_ERR);
  CHECK(from.state() == IBV_QPS_SQE);
}

TEST_CASE_METHOD(Link, "a controlled Q_Key is not for other users") {
  if (geteuid() != 0) return skip("only root can become another user");
  Child other([] {
    become_ordinary_user();
    const Device device(0);
    ibv_qp_attr attributes{};
    attributes.qkey = 0x80010000;
    return ibv_modify_qp(make_datagram_qp(device.pd).qp, &attributes, IBV_QP_QKEY) == EPERM;
  });
  CHECK(other.succeeded());
}

}  // namespace
}  // namespace roced::test
