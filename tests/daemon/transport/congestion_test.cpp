#include "tests/sim/incast.h"
#include "tests/sim/lone_qp.h"

namespace roced::test {
namespace {

constexpr transport::CongestionSettings kDcqcn;

struct DcqcnQp : LoneQp {
  explicit DcqcnQp(Service service = Service::kRc, const transport::CongestionSettings* congestion = &kDcqcn)
      : LoneQp({.timeout = 0, .service = service, .congestion = congestion}) {}

  void arrive_marked(uint32_t psn) {
    const Opcode opcode = for_service(qp.qp->service, Opcode::kWriteOnly);
    Bytes frame = encode(qp.inbound, {.opcode = opcode, .destination = qp.qp->number, .psn = Psn(psn)});
    wire::mark_congestion(frame.data());
    sim.inject(0, frame);
  }
  void notify() { arrive(Opcode::kCnp, 0, {}, Bytes(16)); }
  // Acknowledges all that leaves in so long, and returns its rate in bits a second.
  double rate_over(Time duration) {
    size_t bytes = 0;
    for (const Time end = sim.now() + duration; sim.now() < end;) {
      sim.advance(1us);
      output();
      for (const Sent& sent : last) bytes += sent.frame.size();
      if (!last.empty() && last.back().ack_request) respond(Syndrome::kAck, last.back().psn.value());
    }
    return 8e9 * bytes / duration.count();
  }
};

TEST_CASE("DCQCN: our CNP is the one captured from a ConnectX-4 Lx, byte for byte") {
  const Bytes captured{0x45, 0xC2, 0x00, 0x3C, 0x71, 0x8C, 0x40, 0x00, 0x40, 0x11, 0x91, 0x61, 0x0A, 0x00, 0x11,
                       0x01, 0x0A, 0x00, 0x12, 0x01, 0x00, 0x00, 0x12, 0xB7, 0x00, 0x28, 0x00, 0x00, 0x81, 0x00,
                       0xFF, 0xFF, 0x40, 0x00, 0x01, 0x18, 0,    0,    0,    0,    0,    0,    0,    0,    0,
                       0,    0,    0,    0,    0,    0,    0,    0,    0,    0,    0,    0x82, 0xFD, 0x00, 0x2A};
  const wire::OuterHeaders outer_headers({.source = wire::Gid::from_ipv4({10, 0, 17, 1}),
                                          .destination = wire::Gid::from_ipv4({10, 0, 18, 1}),
                                          .ipv4_id = 0x718C});
  Bytes frame(wire::kMaxFrame, 0xEE);
  frame.resize(wire::write_cnp(frame.data(), outer_headers, wire::Qpn{0x118}));
  wire::seal(frame.data(), frame.size());
  CHECK_SAME(std::span(frame).subspan(sizeof(wire::Ethernet)), captured);
}

TEST_CASE_METHOD(DcqcnQp, "DCQCN: tshark reads our CNP, and finds our data ECN-capable") {
  if (shell("command -v tshark").status != 0) return skip("tshark is not installed");
  arrive_marked(100);
  qp.post(Op::kWrite, {});
  REQUIRE(output() == "81@0 0a@100");
  const TemporaryDirectory directory;
  write_capture(directory / "ours.pcap", {last[0].frame, last[1].frame});
  const Output read = shell("tshark -r " + directory / "ours.pcap" +
                            " -o ip.check_checksum:TRUE -T fields -E separator=/s -e ip.checksum.status -e ip.len"
                            " -e ip.dsfield.dscp -e ip.dsfield.ecn -e infiniband.bth.opcode -e infiniband.bth.destqp"
                            " -e infiniband.bth.psn 2>/dev/null");
  CHECK(read.text == "1 60 48 2 129 0x000800 0\n1 60 0 2 10 0x000800 100\n");
}

TEST_CASE("DCQCN: marked packets bring one CNP in each interval, and a CNP brings no answer") {
  DcqcnQp lone(GENERATE(Service::kRc, Service::kUc));
  lone.arrive_marked(100);
  CHECK(lone.output() == "81@0");
  lone.sim.advance(kDcqcn.cnp_interval - 1us);
  lone.arrive_marked(101);
  lone.notify();
  CHECK(lone.output().empty());
  lone.sim.advance(1us);
  lone.arrive_marked(102);
  CHECK(lone.output() == "81@0");
  CHECK(transport::query(*lone.qp.qp).rq_psn == 103);
}

TEST_CASE("DCQCN: a CNP halves the rate of requests and of READ responses, which then recovers") {
  transport::CongestionSettings settings;
  settings.line_rate = 1'000'000'000;
  settings.increase_period = 1ms;
  DcqcnQp lone(Service::kRc, &settings);
  const bool reading = GENERATE(false, true);
  for (uint32_t i = 0; i < 4; i++) {
    if (reading) lone.arrive(Opcode::kReadRequest, 100 + 512 * i, lone.region.sge(0, 1 << 17));
    if (!reading) lone.qp.post(Op::kWrite, {lone.region.sge(0, 1 << 17)});
  }
  lone.notify();
  CHECK(lone.rate_over(1ms) == Approx(0.5e9).epsilon(0.03));
  CHECK(lone.rate_over(1ms) == Approx(0.75e9).epsilon(0.03));
  lone.sim.advance(1s);
  lone.qp.post(Op::kSend, {});
  lone.output();
  CHECK_FALSE(lone.qp.qp->rate.pacer.is_limiting());
}

TEST_CASE("DCQCN: when it is off, frames are not ECN-capable, and marks and CNPs change nothing") {
  DcqcnQp lone(Service::kRc, nullptr);
  lone.arrive_marked(100);
  lone.notify();
  lone.qp.post(Op::kWrite, {lone.region.sge(0, 100 * 256)});
  lone.output();
  REQUIRE(lone.last.size() == 100);
  CHECK((lone.last[0].frame[15] & 3) == 0);
}

void print_figures(const std::string& what, const Incast::Figures& figures) {
  fmt::print("64 senders, {}: link {:.1f}% busy with useful packets, Jain index {:.3f}, {} drops, {} QPs failed\n",
             what, 100 * figures.useful, figures.jain, figures.dropped, figures.failed);
}

TEST_CASE("congestion: 64 senders share a marking switch port fully and fairly", "[long]") {
  const double gigabits = GENERATE(10, 25, 100);
  // The thresholds of the DCQCN paper, and of its author's simulator.
  const SwitchPort port = GENERATE_COPY(SwitchPort{gigabits, 4'000'000, 5'000, 200'000, 0.01},
                                        SwitchPort{gigabits, 4'000'000, 40'000, 1'000'000, 1});
  const std::string what = fmt::format("{} Gb/s, marks from {} kB", gigabits, port.mark_from / 1000);
  Incast incast(port, kDcqcn);
  // All start at once and at full speed, which overflows any queue.
  print_figures(what + ", first 50 ms", incast.run(50ms));
  const Incast::Figures figures = incast.run(50ms);
  print_figures(what + ", next 50 ms", figures);
  CHECK(figures.useful >= 0.9);
  CHECK(figures.jain >= 0.95);
  CHECK(figures.failed == 0);
}

TEST_CASE("congestion: behind a shallow queue that does not mark, no QP fails or starves", "[long]") {
  Incast incast({10, 64'000}, kDcqcn);
  const Incast::Figures figures = incast.run(600ms);  // longer than eight timeouts
  print_figures("10 Gb/s, a queue of 64 kB, no marks", figures);
  CHECK(figures.dropped > 0);
  CHECK(figures.fewest_packets > 0);
  CHECK(figures.failed == 0);
}

}  // namespace
}  // namespace roced::test
