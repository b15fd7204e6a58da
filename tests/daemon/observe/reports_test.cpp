#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

#include <set>

#include "ipc/connection.h"
#include "ipc/report_messages.h"
#include "ipc/support/printable.h"
#include "tests/daemon/observe/operator.h"

namespace roced::test {
namespace {

Json row_of(const Daemon& daemon, const Qp& qp) {
  const Json rows = ask(daemon, fmt::format("qp --qpn {:#x}", qp.qp->qp_num));
  REQUIRE(rows.size() == 1);
  return rows[0];
}

std::multiset<uint64_t> values_of(const Json& rows, const char* field) {
  std::multiset<uint64_t> values;
  for (const Json& row : rows) values.insert(row.at(field).get<uint64_t>());
  return values;
}

TEST_CASE("a QP shows its owner, peer, state, PSNs and traffic") {
  const Daemon* daemon = Daemon::with_workers(GENERATE(1, 2));
  if (daemon == nullptr) return;
  const Link link(*daemon);
  write_over(link, 3);  // 24 packets, from PSN 0xFFFFF0
  const Json a = row_of(*daemon, link.a), b = row_of(*daemon, link.b);
  const Json expected{{"pid", getpid()},
                      {"uid", geteuid()},
                      {"process", "observe-tests"},
                      {"device", "roced0"},
                      {"type", "RC"},
                      {"state", "RTS"},
                      {"peer", "127.47.91.2"},
                      {"peer_qpn", link.b.qp->qp_num},
                      {"mtu", 1024},
                      {"sq_psn", 8},
                      {"unacknowledged_psn", 8},
                      {"rq_psn", 0xFFFFF0},
                      {"sends_outstanding", 0},
                      {"failure", nullptr}};
  for (const auto& field : expected.items()) CHECK(a.at(field.key()) == field.value());
  CHECK(b["rq_psn"] == 8);
  CHECK(a["frames_sent"] >= 24);
  CHECK(a["bytes_sent"] > 3 * link.local.bytes.size());
  CHECK(b["bytes_received"] > 3 * link.local.bytes.size());
  CHECK_THAT(daemon->roce("qp -d roced0 | tail -1 | tr -s ' '").text,
             Contains(fmt::format("roced0 {:#08x} RC RTS {} observe-tests 127.47.91.2 {:#08x} 0x000008 0xfffff0",
                                  link.a.qp->qp_num, getpid(), link.b.qp->qp_num)));
  CHECK_THAT(daemon->roce("qp --details | tr -s ' '").text, Contains("unacknowledged_psn 0x000008\n"));
}

TEST_CASE("a QP says why it last failed") {
  const Daemon daemon;
  const Link link(daemon, {.timeout = 8, .retries = 3});
  SECTION("a refused key, at both ends and after a reset") {
    connect(link.a, link.b);
    REQUIRE(link.a.run(IBV_WR_RDMA_WRITE, {link.local.all()}, link.remote.sge(8, 2 * kPage)) == IBV_WC_REM_ACCESS_ERR);
    CHECK(row_of(daemon, link.a)["state"] == "ERR");
    CHECK(row_of(daemon, link.b)["failure"]["cause"] == "request_refused");
    CHECK(row_of(daemon, link.b)["failure"]["reason"] == "access");
    connect(link.a, link.b);
    CHECK(row_of(daemon, link.a)["failure"]["reason"] == "rem_access_err");
    CHECK_THAT(daemon.roce("qp --failed --state rts").text, Contains("ago: the peer refused the remote key"));
  }
  SECTION("a silent peer, with the retransmits and the drops") {
    REQUIRE(link.b.move_to(IBV_QPS_ERR) == 0);
    REQUIRE(link.a.run(IBV_WR_RDMA_WRITE, {link.local.sge(0, 8)}, link.remote.all()) == IBV_WC_RETRY_EXC_ERR);
    const Json a = row_of(daemon, link.a);
    CHECK(a["failure"]["reason"] == "retry_exc_err");
    CHECK(a["timeouts"] == 4);
    CHECK(a["recoveries"] == 3);
    CHECK(a["retransmits"] == a["frames_sent"].get<int>() - 1);
    CHECK(row_of(daemon, link.b)["failure"]["cause"] == "modified");
    CHECK(ask(daemon, "stats")["drops"]["qp_not_ready"] == a["frames_sent"]);
    CHECK(daemon.roce("stats --drops | tr -s ' '").text ==
          "SCOPE COUNTER VALUE\nworker0 drops.qp_not_ready " + a["frames_sent"].dump() + "\n");
  }
  SECTION("an injected fault") {
    REQUIRE(daemon.roce(fmt::format("fault qp roced0 {}", link.a.qp->qp_num)).status == 0);
    CHECK(row_of(daemon, link.a)["failure"]["cause"] == "injected");
    CHECK(values_of(ask(daemon, "qp --failed"), "qpn") == std::multiset<uint64_t>{link.a.qp->qp_num});
  }
}

TEST_CASE_METHOD(Link, "filters choose rows") {
  initiator.add_qp();
  const auto [arguments, rows] =
      GENERATE_COPY(table<std::string, size_t>({{"qp", 3},
                                                {"qp -d roced0", 2},
                                                {"qp --state reset", 1},
                                                {"qp --state RTS -d roced1", 1},
                                                {"qp --type ud", 0},
                                                {"qp --peer 127.47.91.1", 1},
                                                {"qp --pid 1", 0},
                                                {fmt::format("qp --pid {} --user {}", getpid(), geteuid()), 3},
                                                {"qp --user 12345", 0},
                                                {"qp --process observe-tests", 3},
                                                {"qp --process other", 0},
                                                {"cq", 6},
                                                {"cq -d roced1", 2},
                                                {"cq --cq 3", 1},
                                                {"clients", 2},
                                                {"clients -d roced1", 1},
                                                {"keys", 2},
                                                {"keys -d roced0", 1},
                                                {"keys --pid 1", 0},
                                                {"cm", 0}}));
  INFO(arguments);
  CHECK(ask(daemon, arguments).size() == rows);
  CHECK(lines_of(daemon.roce(arguments).text).size() == 1 + rows);
}

TEST_CASE("a bad filter gets one line") {
  const std::string arguments =
      GENERATE("qp -d eth9", "qp --state sideways", "qp --qpn 0x1000000", "qp --peer nowhere", "qp --pid -1",
               "cq --user no-such-user", "cm --port 65536", "stats --worker 1", "status -d eth9", "keys -d eth9",
               "keys explain 0x100000000", "top -i 0", "top -i 5", "clients extra");
  const Output output = Daemon::with_one_worker().roce(arguments);
  INFO(arguments << ": " << output.text);
  CHECK((output.status == 1 || output.status == 2));
  CHECK(lines_of(output.text).size() == 1);
}

TEST_CASE_METHOD(Link, "clients and CQs show what is held") {
  const Json client = ask(daemon, "clients -d roced0").at(0);
  const Json expected{{"kind", "verbs"}, {"pds", 1}, {"keys", 1}, {"cqs", 2}, {"srqs", 0}, {"qps", 1}};
  for (const auto& field : expected.items()) CHECK(client.at(field.key()) == field.value());

  const std::string send_cq = "cq -d roced0 --cq " + row_of(daemon, a)["send_cq"].dump();
  for (int i = 0; i < 3; i++) REQUIRE(a.post(IBV_WR_RDMA_WRITE, {local.all()}, remote.all()) == 0);
  CHECK(eventually([&] { return ask(daemon, send_cq).at(0)["unpolled"] == 3; }));
  a.sent();
  const Json cq = ask(daemon, send_cq).at(0);
  CHECK(cq["unpolled"] == 2);
  CHECK(cq["users"] == 1);
  CHECK(cq["depth"] >= 256);
  CHECK(cq["overflowed"] == false);
}

TEST_CASE("long lists come whole, over many pages") {
  const Daemon* daemon = Daemon::with_workers(2);
  if (daemon == nullptr) return;
  const ProcessName longest("\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1");
  std::deque<Device> devices;
  std::multiset<uint64_t> numbers;
  ibv_qp* last = nullptr;
  for (const int count : {5000, 0, 49, 1}) {
    Device& device = devices.emplace_back(count % 2);
    ibv_qp_init_attr wanted{};
    wanted.cap = {1, 1, 1, 1, 0};
    wanted.qp_type = IBV_QPT_RC;
    for (int i = 0; i < count; i++) {
      if (i % 10 == 0) wanted.send_cq = wanted.recv_cq = ibv_create_cq(device.context, 1, nullptr, nullptr, 0);
      ibv_qp* qp = ibv_create_qp(device.pd, &wanted);
      if (qp == nullptr) FAIL("ibv_create_qp failed");
      numbers.insert(qp->qp_num);
      if (count == 5000) last = qp;
      if (i >= 100) continue;
      Qp(qp).connect(Qp(qp));  // these have the longest rows
      Qp(qp).move_to(IBV_QPS_ERR);
    }
  }
  CHECK((values_of(ask(*daemon, "qp"), "qpn") == numbers));
  CHECK((values_of(ask(*daemon, "top -n 1 -i 10ms --rows 0")["qps"], "qpn") == numbers));
  CHECK(row_of(*daemon, Qp(last))["state"] == "RESET");
  CHECK(ask(*daemon, "cq").size() == 500 + 5 + 1);
  while (devices.size() < 140) devices.emplace_back(0);
  CHECK(ask(*daemon, "clients").size() == 140);

  ipc::Connection connection(daemon->socket());
  CHECK(connection.call(ipc::ListQps{{}, {.cursor = ~0ULL}}) == R"({"rows":[],"next":null})");
}

TEST_CASE("roce cm shows listeners and connections") {
  const Daemon daemon;
  const std::string rping = kRoce + " run -- rping -a 127.47.91.1 -p 7174";
  const Child server = in_background(rping + " -s >/dev/null 2>&1");
  REQUIRE(eventually([&] { return ask(daemon, "cm --state listen --port 7174").size() == 1; }));
  CHECK(ask(daemon, "clients --process rping").at(0)["pid"] == server.pid());
  {
    const Child client = in_background(rping + " -c -I 127.47.91.2 >/dev/null 2>&1");
    REQUIRE(eventually([&] { return ask(daemon, "cm --state established").size() == 2; }));
    const Json id = ask(daemon, "cm -d roced1").at(0), qp = ask(daemon, "qp -d roced1").at(0);
    CHECK(id["pid"] == client.pid());
    CHECK(id["address"] == "127.47.91.2");
    CHECK(id["peer_port"] == 7174);
    for (const char* field : {"qpn", "peer", "peer_qpn"}) CHECK(id[field] == qp[field]);
    CHECK(ask(daemon, "stats")["cm"]["messages_sent"] >= 3);
    if (geteuid() == 0) CHECK(roce_as(kNobody, daemon, "cm --json").text == "[]\n");
  }

  rdma_event_channel* channel = rdma_create_event_channel();
  std::vector<rdma_cm_id*> ids(300);
  for (rdma_cm_id*& id : ids) REQUIRE(rdma_create_id(channel, &id, nullptr, RDMA_PS_UDP) == 0);
  const std::multiset<uint64_t> listed = values_of(ask(daemon, "cm --type ud --state idle"), "id");
  CHECK(listed.size() == 300);
  CHECK(std::set(listed.begin(), listed.end()).size() == 300);
  for (rdma_cm_id* id : ids) rdma_destroy_id(id);
  rdma_destroy_event_channel(channel);
}

TEST_CASE("the rates of roce top add up to the counters") {
  const Daemon daemon;
  const Link link(daemon);
  const TemporaryDirectory directory;
  const Child top = in_background(kRoce + " top --json -i 20ms >" + directory / "top");
  const auto reports = [&] { return lines_of(contents_of(directory / "top")); };
  REQUIRE(eventually([&] { return !reports().empty(); }));
  write_over(link, 200);

  const auto sum = [&](const char* part, const char* name, const char* rate) {
    double total = 0;
    for (const std::string& line : reports()) {
      const Json report = Json::parse(line);
      for (const Json& row : report[part]) {
        if (row.value("name", row.value("device", "")) == name)
          total += row[rate].get<double>() * report["seconds"].get<double>();
      }
    }
    return std::llround(total);
  };
  const auto bits = [](const Json& counters) { return 8 * counters["bytes_sent"].get<int64_t>(); };
  const Json device = ask(daemon, "stats -d roced0")["devices"].at(0);
  CHECK(bits(device) > 8 * 200 * 2 * int{kPage});
  CHECK(eventually([&] { return sum("devices", "roced0", "tx_bits_per_second") == bits(device); }));
  CHECK(eventually([&] { return sum("devices", "roced1", "rx_frames_per_second") == device["frames_sent"]; }));
  for (const char* part : {"qps", "clients"}) {
    CHECK(eventually([&] { return sum(part, "roced0", "tx_bits_per_second") == bits(row_of(daemon, link.a)); }));
  }
  CHECK(std::ranges::any_of(reports(), [](const std::string& line) {
    const Json worker = Json::parse(line)["workers"][0];
    return worker["busy"] > 0 && worker["useful_passes"] > 0 && worker["useful_passes"] < 1;
  }));
  CHECK(eventually([&] { return Json::parse(reports().back())["workers"][0]["asleep"] > 0.5; }));
  CHECK_THAT(daemon.roce("top -n 1 -i 10ms").text,
             Contains("USEFUL-PASSES") && Contains(fmt::format("{:#08x}", link.a.qp->qp_num)) && !Contains("\033"));
}

TEST_CASE("bytes become printable text") {
  CHECK(ipc::printable("plain \"\xc3\xa9\xe2\x82\xac\xf0\x9f\x99\x82") ==
        "plain \"\xc3\xa9\xe2\x82\xac\xf0\x9f\x99\x82");
  CHECK(ipc::printable({"\0\t\x7f\\", 4}) == R"(\x00\x09\x7f\x5c)");
  // A C1 control, a change of direction, too long a form, a surrogate, beyond Unicode, cut short, a lone tail.
  for (const std::string_view bad : {"\xc2\x9b", "\xe2\x80\x8f", "\xc0\xaf", "\xe0\x80\xaf", "\xed\xa0\x80",
                                     "\xf4\x90\x80\x80", "\xe2\x82", "\x80"}) {
    CHECK(ipc::printable(bad).size() == 4 * bad.size());
  }
}

TEST_CASE_METHOD(Link, "a process's name stays text") {
  const ProcessName name(kAwkwardName);
  for (const std::string command : {"clients", "qp", "cq", "qp --details", "top -n 1 -i 10ms"}) {
    CHECK_THAT(daemon.roce(command).text, Contains(kAwkwardNameShown) && !Contains("\033") && !Contains("\xff"));
  }
  for (const char* command : {"clients", "qp", "cq"}) CHECK(ask(daemon, command).at(0)["process"] == kAwkwardNameShown);
  CHECK(ask(daemon, "top -n 1 -i 10ms")["clients"].at(0)["process"] == kAwkwardNameShown);
}

TEST_CASE("an ordinary user sees only their own objects and keys") {
  if (geteuid() != 0) return skip("becoming another user needs root");
  const Daemon daemon;
  const Child theirs([&] {
    become_ordinary_user();
    const Link link(daemon);
    return pause() == 0;
  });
  REQUIRE(eventually([&] { return ask(daemon, "keys").size() == 2; }));
  const Link ours(daemon);
  const auto ask_as = [&](uid_t user, const std::string& arguments) {
    return Json::parse(roce_as(user, daemon, arguments + " --json").text);
  };
  for (const char* command : {"clients", "qp", "cq", "keys"}) {
    INFO(command);
    const std::multiset<uint64_t> pids = values_of(ask_as(kNobody, command), "pid");
    CHECK(pids.size() >= 2);
    CHECK(pids.count(theirs.pid()) == pids.size());
    CHECK(ask(daemon, command).size() == 2 * pids.size());
    CHECK(ask_as(kNobody - 1, command).empty());
  }
  const Json top = ask_as(kNobody, "top -n 1 -i 10ms");
  for (const char* part : {"clients", "qps"})
    CHECK(values_of(top[part], "pid") == std::multiset<uint64_t>{uint64_t(theirs.pid()), uint64_t(theirs.pid())});
  CHECK(Child([&] {
          become_ordinary_user();
          return ipc::Connection(daemon.socket()).call(ipc::SampleQps{}).count == 2;
        }).succeeded());

  const Json own = ask_as(kNobody, "keys explain " + ask_as(kNobody, "keys").at(0)["key"].dump());
  CHECK(own["state"] == "valid");
  CHECK(own["history"].size() == 1);
  const uint32_t key = ours.remote.mr->rkey;
  const Json unknown{{"key", key}, {"state", "unknown"}, {"entry", nullptr}, {"history", Json::array()}};
  CHECK(ask_as(kNobody, fmt::format("keys explain {}", key)) == unknown);
  REQUIRE(ibv_dereg_mr(ours.remote.mr) == 0);
  CHECK(ask_as(kNobody, fmt::format("keys explain {}", key)) == unknown);
  CHECK(ask(daemon, fmt::format("keys explain {}", key))["history"].size() == 2);
  CHECK_THAT(roce_as(kNobody, daemon, "capture roced0 -w - -c 1").text,
             Contains("only root and the daemon's own user"));
}

TEST_CASE_METHOD(Link, "a window names the QP that it is bound on") {
  std::vector<Qp*> qps(7);
  for (Qp*& qp : qps) (qp = &target.add_qp())->connect(a);
  for (const Qp* qp : qps) {
    ibv_mw* window = target.window(IBV_MW_TYPE_2);
    const std::string explain = fmt::format("keys explain {}", window->rkey);
    REQUIRE(qp->bind(window, over(remote, 0, 64)) == IBV_WC_SUCCESS);
    CHECK(ask(daemon, explain)["entry"]["qp"] == qp->qp->qp_num);
    if (qp != qps[1] && qp != qps[4]) continue;
    REQUIRE(ibv_destroy_qp(qp->qp) == 0);
    CHECK(ask(daemon, explain)["entry"].value("qp", Json()).is_null());
  }
}

}  // namespace
}  // namespace roced::test
