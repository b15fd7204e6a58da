// `roce fault`, and the real daemon under it.
#include <fmt/format.h>

#include "ipc/connection.h"
#include "tests/system/other_qps.h"

namespace roced::test {
namespace {

// One direction of a connection. Each request has a lane of memory to itself at both ends.
class MixedFlow {
 public:
  static constexpr size_t kLanes = 32, kLane = 9000;

  MixedFlow(Device& from, Device& to, const Qp& sender, const Qp& receiver)
      : sender_(sender),
        receiver_(receiver),
        local_(from.buffer(kLanes * kLane)),
        remote_(to.buffer(kLanes * kLane)),
        counter_(to.buffer(8)) {}

  void post(Random& random) {
    constexpr std::array kOpcodes{IBV_WR_SEND,       IBV_WR_SEND_WITH_IMM,
                                  IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM,
                                  IBV_WR_RDMA_READ,  IBV_WR_ATOMIC_FETCH_AND_ADD};
    random.fill(local_.bytes);
    random.fill(remote_.bytes);
    expected_local_.assign(local_.bytes.begin(), local_.bytes.end());
    expected_remote_.assign(remote_.bytes.begin(), remote_.bytes.end());
    for (size_t at = 0; at < kLanes * kLane; at += kLane) {
      const ibv_wr_opcode opcode = random.pick(kOpcodes);
      const bool atomic = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
      const size_t length = atomic ? 8 : random.below(random.one_in(2) ? kLane : 100);
      if (atomic) {
        std::memcpy(&expected_local_[at], &adds_, 8);
        adds_++;
      } else if (opcode == IBV_WR_RDMA_READ) {
        std::ranges::copy(remote_.part(at, length), &expected_local_[at]);
      } else {
        std::ranges::copy(local_.part(at, length), &expected_remote_[at]);
        if (opcode != IBV_WR_RDMA_WRITE) receiver_.receive({remote_.sge(at, kLane)});
        if (opcode != IBV_WR_RDMA_WRITE) lengths_.push_back(length);
      }
      REQUIRE(sender_.post(opcode, {local_.sge(at, length)}, atomic ? counter_.all() : remote_.sge(at, length)) == 0);
    }
  }

  void check() {
    for (size_t lane = 0; lane < kLanes; lane++) REQUIRE(sender_.sent().status == IBV_WC_SUCCESS);
    for (const size_t length : std::exchange(lengths_, {})) REQUIRE(receiver_.received().byte_len == length);
    REQUIRE_SAME(local_.bytes, expected_local_);
    REQUIRE_SAME(remote_.bytes, expected_remote_);
    REQUIRE(*reinterpret_cast<uint64_t*>(counter_.bytes.data()) == adds_);
  }

 private:
  const Qp &sender_, &receiver_;
  const Buffer local_, remote_, counter_;
  Bytes expected_local_, expected_remote_;
  std::vector<size_t> lengths_;
  uint64_t adds_ = 0;
};

TEST_CASE("every byte is right after 5% loss with duplication, reordering and corruption, both ways") {
  const std::optional<std::string> flags = GENERATE(false, true) ? need_two_cores() : "";
  if (!flags) return;
  Random random;
  const Daemon daemon(*flags);
  Link link(daemon, {.timeout = 14});
  for (const char* device : {"roced0", "roced1"}) {
    REQUIRE(daemon
                .roce(fmt::format(
                    "fault set {} --drop 5% --duplicate 0.02 --reorder 0.02 --corrupt 0.02 --ecn 0.001 --seed {}",
                    device, random.bits()))
                .status == 0);
  }
  MixedFlow forth(link.initiator, link.target, link.a, link.b), back(link.target, link.initiator, link.b, link.a);
  for (int round = 0; round < 40; round++) {
    forth.post(random);
    back.post(random);
    forth.check();
    back.check();
  }
  CHECK((link.a.quiet() && link.b.quiet()));
  for (const char* counter : {"/workers/0/injected_drops", "/workers/0/injected_duplicates",
                              "/workers/0/injected_reorders", "/workers/0/recoveries", "/drops/bad_icrc"}) {
    CHECK(daemon.count(counter) > 0);
  }
}

TEST_CASE("faults last until they are cleared, and only for their device") {
  const Daemon daemon;
  Link link(daemon, {.timeout = 8});
  const Output set = daemon.roce("fault set roced0 --drop 1");
  CHECK((set.status == 0 && set.text.starts_with("seed ")));
  CHECK_THAT(daemon.roce("status").text, Catch::Contains("faults: drop 1.0"));
  CHECK(link.a.run(IBV_WR_RDMA_WRITE, {link.local.all()}, link.remote.all()) == IBV_WC_RETRY_EXC_ERR);
  CHECK(all_equal(link.remote.bytes, 0));
  const Qp from = make_datagram_qp(link.target.pd), to = make_datagram_qp(link.initiator.pd);
  to.receive({link.local.sge(kPage, kPage)});
  send_to(from, make_address(link.target.pd, gid_of(link.initiator.context)), to.qp->qp_num, link.remote.sge(0, 8));
  CHECK(to.received().status == IBV_WC_SUCCESS);

  // The worker goes to sleep while it holds these frames.
  REQUIRE(daemon.roce("fault set roced0 --delay 2ms --rate 100Mbit").status == 0);
  CHECK(link.probe(link.remote.all()) == IBV_WC_SUCCESS);
  REQUIRE(daemon.roce("fault clear roced0").status == 0);
  CHECK_THAT(daemon.roce("status").text, !Catch::Contains("faults"));
  CHECK(link.probe(link.remote.all()) == IBV_WC_SUCCESS);
}

TEST_CASE("another user may inject no fault") {
  if (geteuid() != 0) return skip("a client of another user needs root");
  Link link;
  CHECK(Child([&] {
          become_ordinary_user();
          ipc::Connection stranger(link.daemon.socket());
          const auto is_refused = [&](const auto& request) {
            try {
              return stranger.call(request), false;
            } catch (const ipc::Error& error) {
              return error.code() == EPERM;
            }
          };
          return is_refused(ipc::SetFaults{{}, 0, {.drop = 1}}) && is_refused(ipc::SetLink{{}, 0, 0}) &&
                 is_refused(ipc::FailQp{{}, 0, link.a.qp->qp_num});
        }).succeeded());
  CHECK(link.a.run(IBV_WR_RDMA_WRITE, {link.local.all()}, link.remote.all()) == IBV_WC_SUCCESS);
}

TEST_CASE("marked frames bring CNPs, unless congestion control is off") {
  const bool on = GENERATE(true, false);
  const Daemon daemon(on ? "" : "--congestion off");
  Link link(daemon);
  REQUIRE(daemon.roce("fault set roced0 --ecn 100%").status == 0);
  for (int i = 0; i < 5; i++)
    REQUIRE(link.a.run(IBV_WR_RDMA_WRITE, {link.local.all()}, link.remote.all()) == IBV_WC_SUCCESS);
  CHECK((daemon.count("/workers/0/cnps_sent") != 0) == on);
  CHECK((daemon.count("/workers/0/cnps_received") != 0) == on);
}

TEST_CASE("a link that is taken down says so and carries nothing, until it is up again") {
  const Daemon daemon;
  Link link(daemon, {.timeout = 0});
  const auto port_state = [&] {
    ibv_port_attr port{};
    REQUIRE(ibv_query_port(link.target.context, 1, &port) == 0);
    return port.state;
  };
  REQUIRE(daemon.roce("fault link roced1 down").status == 0);
  CHECK(link.target.events() == std::vector<int>{IBV_EVENT_PORT_ERR});
  CHECK(link.initiator.events().empty());
  CHECK(port_state() == IBV_PORT_DOWN);
  link.a.post(IBV_WR_RDMA_WRITE, {link.local.sge(0, 8)}, link.remote.all());
  CHECK(eventually([&] { return daemon.count("/drops/link_down") != 0; }));
  CHECK(all_equal(link.remote.bytes, 0));
  REQUIRE(daemon.roce("fault link roced1 up").status == 0);
  CHECK(link.target.events() == std::vector<int>{IBV_EVENT_PORT_ACTIVE});
  CHECK(port_state() == IBV_PORT_ACTIVE);
  CHECK(link.probe(link.remote.all()) == IBV_WC_SUCCESS);
}

TEST_CASE_METHOD(Link, "roce fault qp fails one QP, with an event and a flush") {
  b.receive();
  CHECK(daemon.roce(fmt::format("fault qp roced0 {}", b.qp->qp_num)).status == 1);
  REQUIRE(daemon.roce(fmt::format("fault qp roced1 {:#x}", b.qp->qp_num)).status == 0);
  CHECK(target.events() == std::vector<int>{IBV_EVENT_QP_FATAL});
  CHECK(b.received().status == IBV_WC_WR_FLUSH_ERR);
  CHECK(a.state() == IBV_QPS_RTS);
}

TEST_CASE("a bad fault gets one line that names it") {
  const auto [arguments, named] =
      GENERATE(table<std::string, std::string>({{"set roced9 --drop 1%", "the daemon has roced0, roced1"},
                                                {"set roced0", "name a fault"},
                                                {"set roced0 --drop 5", "'5' is not a probability"},
                                                {"set roced0 --ecn nan", "'nan'"},
                                                {"set roced0 --delay 5", "'5' is not a time"},
                                                {"set roced0 --delay 11s", "at most 10s"},
                                                {"set roced0 --rate fast", "'fast' is not a rate"},
                                                {"set roced0 --rate 5", "at least 1kbit"},
                                                {"link roced0 sideways", "sideways"},
                                                {"qp roced0 0x1000000", "24 bits"},
                                                {"qp roced0 x", "'x'"}}));
  const Output output = Daemon::with_one_worker().roce("fault " + arguments);
  CHECK(output.status != 0);
  CHECK_THAT(output.text, Catch::Contains(named));
  CHECK(std::ranges::count(output.text, '\n') == 1);
}

}  // namespace
}  // namespace roced::test
