#include "ipc/capture.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>

#include "ipc/connection.h"
#include "tests/daemon/observe/operator.h"

namespace roced::test {
namespace {

// `roce capture` in the background, once it has begun.
class Capturing {
 public:
  Capturing(const Daemon& daemon, const std::string& arguments, const std::string& to = "")
      : file(to.empty() ? directory_ / "frames.pcapng" : to),
        child_(in_background(
            fmt::format("{} capture {} -w {} --json >{} 2>&1", kRoce, arguments, file, directory_ / "out"))) {
    REQUIRE(eventually([&] { return !ask(daemon, fmt::format("clients --pid {}", child_.pid())).empty(); }));
    if (to.empty()) REQUIRE(eventually([&] { return !contents_of(file).empty(); }));
  }

  Json finish(int signal = 0, bool succeeds = true) {
    kill(child_.pid(), signal);
    CHECK(child_.succeeded() == succeeds);
    return Json::parse(lines_of(contents_of(directory_ / "out")).at(0));
  }

  // tshark's fields for each frame.
  std::vector<std::string> decode(const std::string& fields) const {
    const Output output = shell("tshark -n -T fields -E separator=, -r " + file + " " + fields + " 2>/dev/null");
    CHECK(output.status == 0);
    return lines_of(output.text);
  }

 private:
  TemporaryDirectory directory_;

 public:
  const std::string file;

 private:
  Child child_;
};

uint64_t frames_of(const Daemon& daemon, const std::string& device) {
  const Json counters = ask(daemon, "stats -d " + device)["devices"][0];
  return counters["frames_sent"].get<uint64_t>() + counters["frames_received"].get<uint64_t>();
}

TEST_CASE("tshark decodes a capture") {
  const Daemon* daemon = Daemon::with_workers(GENERATE(1, 2));
  if (daemon == nullptr) return;
  const Link link(*daemon);
  const uint64_t before = frames_of(*daemon, "roced0");
  const time_t start = time(nullptr);
  Capturing capture(*daemon, "roced0");
  write_over(link, 1);
  const Json summary = capture.finish(SIGINT);
  CHECK(summary == Json{{"captured", frames_of(*daemon, "roced0") - before}, {"dropped", 0}, {"ended_by", "signal"}});
  CHECK(std::filesystem::status(capture.file).permissions() == std::filesystem::perms(0600));

  const std::vector<std::string> frames = capture.decode(
      "-e frame.time_epoch -e frame.interface_name -e frame.packet_flags_direction -e ip.src -e infiniband.bth.opcode "
      "-e infiniband.bth.destqp -e infiniband.bth.psn -e infiniband.reth.r_key");
  REQUIRE(summary["captured"] == frames.size());
  REQUIRE(frames.size() >= 9);
  for (uint32_t i = 0; i < 8; i++) {
    CHECK_THAT(fmt::format("{}\n", fmt::join(frames, "\n")),
               Contains(fmt::format(",roced0,0x00000002,127.47.91.1,{},{:#08x},{},{}\n",
                                    i == 0   ? 6
                                    : i == 7 ? 8
                                             : 7,
                                    link.b.qp->qp_num, 0xFFFFF0 + i,
                                    i == 0 ? fmt::format("{:#010x}", link.remote.mr->rkey) : "")));
  }
  CHECK_THAT(fmt::format("{}", fmt::join(frames, "\n")),
             Contains(fmt::format(",roced0,0x00000001,127.47.91.2,17,{:#08x},", link.a.qp->qp_num)));
  CHECK(std::stod(frames[0]) >= start - 1);
  CHECK(std::stod(frames[0]) <= time(nullptr) + 2);
  const auto* payload = reinterpret_cast<const char*>(link.local.bytes.data());
  CHECK(contents_of(capture.file).find(std::string(payload + 1024, 1024)) != std::string::npos);
}

TEST_CASE("captures run side by side, each to its own limit") {
  const Daemon daemon;
  const Link link(daemon);
  Capturing counted(daemon, "roced1 -c 5 -s 64 --direction in"), sized(daemon, "roced0 --max-size 20KiB");
  Capturing wrapped(daemon, "roced0 -B 256KiB --direction out"), idle(daemon, "roced1 --direction out");
  CHECK_THAT(daemon.roce("capture roced0 -w /dev/null").text, Contains("limit of 4 captures"));
  // Several times around the ring, and never more than it holds.
  for (size_t round = 1; round <= 8; round++) {
    write_over(link, 10);
    REQUIRE(
        eventually([&] { return std::filesystem::file_size(wrapped.file) > round * 10 * link.local.bytes.size(); }));
  }
  CHECK(counted.finish()["ended_by"] == "count");
  CHECK(counted.decode("-e frame.cap_len -e frame.len") ==
        std::vector<std::string>{"64,1098", "64,1082", "64,1082", "64,1082", "64,1082"});
  CHECK(sized.finish()["ended_by"] == "size");
  CHECK(std::filesystem::file_size(sized.file) <= 20 * 1024);
  CHECK(std::filesystem::file_size(sized.file) > 18 * 1024);
  const Json summary = wrapped.finish(SIGTERM);
  CHECK(summary["captured"] == ask(daemon, "stats")["devices"][0]["frames_sent"]);
  const std::vector<std::string> qps = wrapped.decode("-e infiniband.bth.destqp");
  CHECK(summary["captured"] == std::ranges::count(qps, fmt::format("{:#08x}", link.b.qp->qp_num)));
  CHECK(ask(daemon, "capture roced0 -w /dev/null --duration 10ms")["ended_by"] == "duration");
}

TEST_CASE("a frame from a device to itself is captured once") {
  const Daemon daemon;
  Device device(0);
  const Qp &a = device.add_qp(), &b = device.add_qp();
  connect(a, b);
  const Buffer buffer = device.buffer(kPage);
  Capturing capture(daemon, "roced0");
  REQUIRE(a.run(IBV_WR_RDMA_WRITE, {buffer.sge(0, 8)}, buffer.sge(8, 8)) == IBV_WC_SUCCESS);
  CHECK(capture.finish(SIGINT)["captured"] == frames_of(daemon, "roced0") / 2);
}

TEST_CASE("a reader that stalls loses frames, which are counted, and holds up nothing") {
  const Daemon daemon;
  const Link link(daemon);
  const TemporaryDirectory directory;
  const std::string fifo = directory / "fifo", copy = directory / "copy";
  REQUIRE(mkfifo(fifo.c_str(), 0600) == 0);
  ipc::Fd reader(open(fifo.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  Capturing capture(daemon, "roced0 -B 256KiB", fifo);
  char first = 0;
  REQUIRE(eventually([&] { return read(reader.get(), &first, 1) == 1; }));
  write_over(link, 300);
  CHECK_SAME(link.local.bytes, link.remote.bytes);

  SECTION("then reads on") {
    Child rest = in_background(fmt::format("cat <(printf '\\n') {} >{}", fifo, copy));  // with the byte that was taken
    REQUIRE(eventually([&] { return contents_of(copy).size() > 1; }));
    const Json summary = capture.finish(SIGINT);
    CHECK(rest.succeeded());
    CHECK(summary["dropped"] > 1000);
    CHECK(summary["captured"].get<uint64_t>() + summary["dropped"].get<uint64_t>() == frames_of(daemon, "roced0"));
    CHECK(summary["captured"] == lines_of(shell("tshark -n -r - <" + copy + " 2>/dev/null").text).size());
    CHECK_THAT(shell("tshark -V -X 'read_format:MIME Files Format' -r " + copy + " | tail -60").text,
               Contains("Number of Dropped Packets: " + summary["dropped"].dump() + "\n"));
  }
  SECTION("for ever") { CHECK(capture.finish(SIGTERM)["ended_by"] == "reader"); }
  SECTION("then leaves") {
    reader = {};
    CHECK(capture.finish()["ended_by"] == "reader");
  }
  CHECK(eventually([&] { return ask(daemon, "clients").size() == 2; }));
}

TEST_CASE("a capture goes through a pipe, and outlives neither its program nor the daemon") {
  Daemon daemon;
  const Link link(daemon);
  const TemporaryDirectory directory;
  Child piped = in_background(fmt::format("{} capture roced1 -w - -c 3 2>{} > >(tshark -n -r - >{} 2>/dev/null)", kRoce,
                                          directory / "said", directory / "decoded"));
  REQUIRE(eventually([&] { return contents_of(directory / "said") == "capturing on roced1\n"; }));
  write_over(link, 1);
  CHECK(piped.succeeded());
  CHECK_THAT(contents_of(directory / "said"), Contains("3 frames captured, 0 dropped"));
  CHECK(eventually([&] { return lines_of(contents_of(directory / "decoded")).size() == 3; }));
  CHECK_THAT(contents_of(directory / "decoded"), Contains("RC RDMA Write First"));

  for (uint32_t i = 0; i <= ipc::kMaxCaptures; i++) Capturing(daemon, "roced0");  // each is killed
  Capturing capture(daemon, "roced0");
  write_over(link, 1);
  daemon.stop(SIGKILL);
  const Json summary = capture.finish(0, false);
  CHECK(summary["ended_by"] == "daemon");
  CHECK(summary["captured"] >= 9);
}

TEST_CASE_METHOD(Link, "a bad capture is refused, and a reader's scribbles harm only its capture") {
  for (const std::string arguments :
       {"roced0", "eth9 -w /dev/null", "roced0 -w /no/such/folder", "roced0 -w /dev/full --json", "roced0 -w - -s 0",
        "roced0 -w - -B 1G", "roced0 -w - --max-size 10", "roced0 -w - --direction up"}) {
    const Output output = daemon.roce("capture " + arguments);
    INFO(arguments << ": " << output.text);
    CHECK((output.status == 1 || output.status == 2));
    CHECK(lines_of(output.text).size() == 1);
  }
  ipc::Connection connection(daemon.socket());
  constexpr uint32_t kBuffer = ipc::kLeastCaptureBuffer;
  for (const ipc::StartCapture& bad : {ipc::StartCapture{{}, 2, 3, 64, kBuffer},
                                       {{}, 0, 0, 64, kBuffer},
                                       {{}, 0, 4, 64, kBuffer},
                                       {{}, 0, 3, 0, kBuffer},
                                       {{}, 0, 3, 65536, kBuffer},
                                       {{}, 0, 3, 64, 0},
                                       {{}, 0, 3, 64, ~0U}}) {
    CHECK_THROWS_AS(connection.call(bad), ipc::Error);
  }
  std::vector<ipc::Fd> fds;
  const ipc::CaptureShape shape = connection.call(ipc::StartCapture{{}, 0, 3, 65535, kBuffer}, {}, &fds);
  CHECK(ftruncate(fds.at(0).get(), 0) != 0);
  const ipc::Mapping memory = ipc::Mapping::shared(fds[0].get(), shape.bytes());
  Random random;
  for (int i = 0; i < 200; i++) {
    random.fill({memory.data(), sizeof(ipc::CaptureHeader)});
    if (random.one_in(2)) shape.ring(memory.data(), 0).header->consumed = random.below(8 * kBuffer);
    write_over(*this, 1);
  }
  CHECK_SAME(local.bytes, remote.bytes);
}

}  // namespace
}  // namespace roced::test
