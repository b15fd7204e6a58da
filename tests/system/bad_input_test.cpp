#include <sys/socket.h>

#include <csignal>
#include <filesystem>

#include "ipc/connection.h"
#include "tests/support/verbs.h"

namespace roced::test {
namespace {

using Catch::Contains;

ipc::Fd connect_raw(const std::string& path) {
  ipc::Fd fd(socket(AF_UNIX, SOCK_SEQPACKET, 0));
  const sockaddr_un address = ipc::socket_address(path);
  REQUIRE(::connect(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0);
  return fd;
}

ipc::Message ask(const ipc::Fd& socket, uint32_t type, std::string_view body) {
  REQUIRE(ipc::send_message(socket.get(), type, body));
  std::optional<ipc::Message> reply = ipc::receive_message(socket.get());
  if (!reply) throw std::runtime_error("the daemon did not reply");
  return std::move(*reply);
}

template <class Request>
ipc::Message ask(const ipc::Fd& socket, const Request& request) {
  return ask(socket, static_cast<uint32_t>(Request::kType), ipc::bytes_of(request));
}

TEST_CASE("a bad flag gets one line that names it") {
  const TemporaryDirectory directory;
  const std::string roced = "ROCED_SOCKET=" + directory / "s " + kRoced;
  const auto [command, named] =
      GENERATE_COPY(table<std::string, std::string>({{roced + " --frobnicate", "--frobnicate"},
                                                     {roced + " --idle nap", "nap"},
                                                     {roced + " --cores", "--cores"},
                                                     {roced + " --cores ''", "--cores"},
                                                     {roced + " --cores 0,x", "'x' is not a core"},
                                                     {roced + " --cores 0,", "'' is not a core"},
                                                     {roced + " --cores -1", "--cores"},
                                                     {roced + " --cores 3-1", "3-1 runs backwards"},
                                                     {roced + " --cores 0,0", "core 0 is listed twice"},
                                                     {roced + " --cores 0-16", "at most 16"},
                                                     {roced + " --cores 1023", "core 1023 is not available"},
                                                     {roced + " --cores 99999999999", "99999999999"},
                                                     {roced + " --socket /no/such/place/s", "/no/such/place/s"},
                                                     {roced + " --socket /" + std::string(200, 'x'), "107 bytes"},
                                                     {roced + " --socket /tmp", "not a socket"},
                                                     {kRoce, "name a command"},
                                                     {kRoce + " frobnicate", "frobnicate"},
                                                     {kRoce + " run --private", "after --"},
                                                     {kRoce + " keys explain 0xZZ", "0xZZ"},
                                                     {kRoce + " keys explain 0x100000000", "0x100000000"}}));
  const Output output = shell(command);
  INFO(command);
  CHECK((output.status == 1 || output.status == 2));
  CHECK_THAT(output.text, Contains(named));
  CHECK(std::ranges::count(output.text, '\n') == 1);
}

TEST_CASE("--version gives the commit") {
  const std::string program = GENERATE(kRoce, kRoced);
  const Output head = shell("git -C " ROCED_SOURCE_DIR " rev-parse --short=12 HEAD");
  const std::string commit = head.status == 0 ? "[0-9a-f]{12,}" : "([0-9a-f]{12,}|unknown)";
  CHECK_THAT(shell(program + " --version").text,
             Catch::Matches("roced? " ROCED_VERSION " \\(commit " + commit + "\\)\n"));
}

TEST_CASE("without a daemon, programs say so and what to do") {
  const std::string program = GENERATE(kRoce + " status", kRoce + " run -- true",
                                       std::string("LD_LIBRARY_PATH=" ROCED_BUILD_DIR "/lib ibv_devinfo -d roced0"));
  const Output output = shell("ROCED_SOCKET=/no/such/socket " + program);
  CHECK(output.status != 0);
  CHECK_THAT(output.text, Contains("no daemon is listening at /no/such/socket") && Contains("Start `roced`"));
}

TEST_CASE("another protocol version is named, with what to do") {
  const ipc::Message refusal = ask(connect_raw(Daemon::with_one_worker().socket()), ipc::Hello{{}, 999});
  CHECK(refusal.head == EPROTONOSUPPORT);
  CHECK_THAT(refusal.body, Contains("this program version 999") && Contains("Restart the daemon"));

  // A stand-in gives that answer to a real program.
  const TemporaryDirectory directory;
  const ipc::Fd listener(socket(AF_UNIX, SOCK_SEQPACKET, 0));
  const sockaddr_un address = ipc::socket_address(directory / "s");
  REQUIRE(bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0);
  REQUIRE(listen(listener.get(), 1) == 0);
  const Child other_version([&] {
    const int client = accept(listener.get(), nullptr, nullptr);
    return ipc::receive_message(client) && ipc::send_message(client, refusal.head, refusal.body);
  });
  CHECK_THAT(shell("ROCED_SOCKET=" + directory / "s" + " LD_LIBRARY_PATH=" ROCED_BUILD_DIR "/lib ibv_devinfo").text,
             Contains(refusal.body));
}

TEST_CASE("a socket belongs to one live daemon, and a dead one's is taken over") {
  Daemon first;
  CHECK_THAT(shell(kRoced + " --socket " + first.socket()).text, Contains("another daemon is listening"));
  first.stop(SIGKILL);
  const std::string log = first.socket() + ".log";
  CHECK(shell(kRoced + " --socket " + first.socket() + " 2>" + log + " & until grep -qs 'ready:' " + log +
              "; do kill -0 $! || exit; sleep 0.05; done; kill $!; wait $!")
            .status == 0);
  CHECK_FALSE(std::filesystem::exists(first.socket()));
}

TEST_CASE("a socket's folder that a stranger has made in a public place is refused") {
  if (geteuid() != 0) return skip("a folder of another user needs root");
  const TemporaryDirectory place;
  REQUIRE(shell("cd " + place / "" + " && chmod 1777 . && install -d -o 65534 squatted").status == 0);
  const Output output = shell(kRoced + " --socket " + place / "squatted/roced.sock");
  CHECK(output.status == 1);
  CHECK_THAT(output.text, Contains("belongs to user 65534"));
}

TEST_CASE("random control messages get answers, and harm nobody") {
  Random random;
  const Daemon daemon;
  Link bystander(daemon);
  const std::array sizes{sizeof(ipc::Close),     sizeof(ipc::FreeKey),       sizeof(ipc::CreateCq),
                         sizeof(ipc::Open),      sizeof(ipc::CreateQp),      sizeof(ipc::ModifyQp),
                         sizeof(ipc::Register),  sizeof(ipc::Reregister),    sizeof(ipc::ModifySrq),
                         sizeof(ipc::CreateSrq), sizeof(ipc::CreateAddress), sizeof(ipc::AttachGroup)};
  int accepted = 0;
  for (int connection = 0; connection < 20; connection++) {
    const ipc::Fd socket = connect_raw(daemon.socket());
    CHECK(ask(socket, ipc::Status{}).head == EPROTO);
    REQUIRE(ask(socket, ipc::Hello{{}, ipc::kProtocolVersion}).head == 0);
    for (int message = 0; message < 6000; message++) {
      std::array<uint32_t, 512> words{};
      const std::array<uint32_t, 8> values{
          0, 0, 1, 1, 2, static_cast<uint32_t>(random.bits()), bystander.remote.mr->handle, bystander.remote.mr->rkey};
      for (uint32_t& word : std::span(words).first(48)) word = random.pick(values);
      // Injecting faults is this user's right, and would harm the bystander.
      const auto type = static_cast<ipc::Type>(random.below(static_cast<uint32_t>(ipc::Type::kStartCopyEngine) + 2));
      if (type == ipc::Type::kSetFaults || type == ipc::Type::kSetLink || type == ipc::Type::kFailQp) continue;
      if (type == ipc::Type::kStartCopyEngine) continue;  // with no task to hold its socket, the context would end
      const ipc::Message reply =
          ask(socket, static_cast<uint32_t>(type), {reinterpret_cast<char*>(words.data()), random.pick(sizes)});
      accepted += reply.head == 0 ? 1 : 0;
      if (message % 50 == 0) ask(socket, ipc::Open{{}, 1});
    }
    CHECK(ask(socket, 1, std::string(100'000, 'x')).head == EPROTO);
  }
  CHECK(accepted > 1000);
  CHECK(bystander.a.run(IBV_WR_RDMA_WRITE, {bystander.local.all()}, bystander.remote.all()) == IBV_WC_SUCCESS);
  CHECK(eventually([&] { return daemon.count("/objects/contexts") == 2 && daemon.count("/objects/keys") == 2; }));
}

TEST_CASE_METHOD(Link, "a client that never reads its replies is dropped, and stalls nobody") {
  const ipc::Fd socket = connect_raw(daemon.socket());
  int sent = 0;
  while (sent < 100'000 && ipc::send_message(socket.get(), 1, "")) sent++;
  CHECK(sent < 100'000);
  CHECK(probe(remote.sge(0, 8)) == IBV_WC_SUCCESS);
}

TEST_CASE("a daemon that is out of descriptors says so, and recovers") {
  const Daemon daemon("", "prlimit --nofile=40 " + kRoced);
  std::deque<ipc::Connection> connections;
  const auto exhaust = [&] {
    for (int i = 0; i < 40; i++) connections.emplace_back(daemon.socket());
  };
  CHECK_THROWS_WITH(exhaust(), Contains("out of file descriptors"));
  connections.clear();
  CHECK(eventually([&] { return daemon.roce("status").status == 0; }));
}

TEST_CASE("a client that is killed under traffic has everything freed, and the others carry on") {
  const std::optional<std::string> flags = GENERATE(false, true) ? need_two_cores() : "";
  if (!flags) return;
  const Daemon daemon(*flags);
  Link survivor(daemon);
  const auto objects = [&] { return daemon.roce("status | grep objects").text; };
  const auto descriptors = [&] { return shell("ls /proc/" + std::to_string(daemon.pid()) + "/fd | wc -l").text; };
  const std::string objects_before = objects(), descriptors_before = descriptors();
  for (int round = 0; round < 5; round++) {
    const uint64_t frames = daemon.total("frames_received");
    const Child victim([&] {
      Link link(daemon);
      ibv_create_comp_channel(link.target.context);
      ibv_mr* fast = link.target.fast_region();
      link.b.fast_register(fast, {link.remote.all()}, kEverything);
      link.b.bind(link.target.window(IBV_MW_TYPE_2), {fast, 0, 64, kRemote});
      Bytes heap(6000);
      const Buffer copied = link.target.adopt(heap.data(), heap.size());
      // Posting until the send queue is full could overflow the CQ, which would end the traffic.
      ibv_wc wc{};
      for (int unpolled = 0;; unpolled -= ibv_poll_cq(link.a.qp->send_cq, 1, &wc)) {
        if (unpolled < 128 && link.a.post(IBV_WR_RDMA_WRITE, {link.local.sge(0, 6000)}, copied.all()) == 0) unpolled++;
      }
      return false;
    });
    REQUIRE(eventually([&] { return daemon.total("frames_received") > frames + 1000; }));
  }
  CHECK(eventually([&] { return objects() == objects_before && descriptors() == descriptors_before; }));
  CHECK(survivor.a.run(IBV_WR_RDMA_WRITE, {survivor.local.all()}, survivor.remote.all()) == IBV_WC_SUCCESS);
  CHECK_SAME(survivor.remote.bytes, survivor.local.bytes);
}

TEST_CASE("when the daemon dies its clients are told, and can clean up") {
  Daemon daemon;
  Link link(daemon);
  daemon.stop(SIGKILL);
  CHECK(link.target.events() == std::vector<int>{IBV_EVENT_DEVICE_FATAL});
  ibv_wc wc{};
  int polls = 0;
  while (polls < 100'000'000 && ibv_poll_cq(link.a.qp->send_cq, 1, &wc) == 0) polls++;
  CHECK(polls < 100'000'000);
  CHECK(ibv_alloc_pd(link.target.context) == nullptr);
  CHECK(errno == EIO);
  CHECK(ibv_dereg_mr(link.local.mr) == 0);
  CHECK_SAME(link.local.bytes, pattern(2 * kPage));
}

TEST_CASE_METHOD(Link, "a connection without a GID is told what it lacks") {
  CHECK_THAT(daemon.roce("run -- " + kRunPair + " ibv_rc_pingpong").text, Contains("RoCE needs a GID"));
}

}  // namespace
}  // namespace roced::test
