#include "daemon/worker/impairment.h"

#include "daemon/wire/parse.h"
#include "tests/sim/sim.h"

namespace roced::test {
namespace {

using worker::Impairment;

constexpr uint32_t kImpairedFrames = 10000;

// Numbered frames of 250 bytes go through an impairment, and are noted as they leave.
struct ImpairedLink {
  struct Left {
    Time time;
    Bytes frame;

    bool operator==(const Left&) const = default;
    uint32_t number() const { return boost::endian::load_big_u24(&frame[51]); }
  };

  explicit ImpairedLink(const ipc::Faults& faults, uint32_t stream = 0,
                        Impairment::Line line = std::make_shared<std::atomic<int64_t>>(0))
      : impairment(faults, stream, std::move(line)) {
    for (size_t i = 0; i < transport::FrameSink::kCapacity; i++) sink.set_buffer(i, &buffers[i * wire::kMaxFrame]);
    sink.supplied = transport::FrameSink::kCapacity;
  }

  static Bytes frame(uint32_t number) {
    static const Bytes payload = pattern(192);
    return encode({{}, {}, wire::Gid::from_ipv4({192, 0, 2, 1}), wire::Gid::from_ipv4({192, 0, 2, 2}), 0, 2},
                  {.opcode = Opcode::kSendOnly, .psn = Psn(number)}, payload);
  }
  // A worker may apply it more than once before the frames leave.
  void flush() {
    for (int i = 0; i < 2; i++) impairment.apply(now, sink, counts);
    for (uint32_t i = 0; i < sink.filled; i++) left.push_back({now, {sink.buffer(i), sink.buffer(i) + sink.length(i)}});
    sink.clear();
  }
  // In batches of four.
  void send(uint32_t frames, Time gap = 10us) {
    for (uint32_t number = 0; number < frames; number++) {
      sink.append(frame(number));
      if (number % 4 != 3) continue;
      flush();
      now += gap;
    }
  }
  void drain() {
    for (; impairment.next_deadline() != transport::kNever; flush()) now = std::max(now, impairment.next_deadline());
  }
  ImpairedLink& run(uint32_t frames = kImpairedFrames, Time gap = 10us) {
    send(frames, gap);
    drain();
    return *this;
  }
  template <class Predicate>
  uint64_t count(Predicate predicate) const {
    return std::ranges::count_if(left, predicate);
  }

  Impairment impairment;
  Bytes buffers = Bytes(transport::FrameSink::kCapacity * wire::kMaxFrame);
  transport::FrameSink sink;
  transport::FaultCounts counts;
  Time now = 1s;
  std::vector<Left> left;
};

using Left = ImpairedLink::Left;

TEST_CASE("impairment: each fault happens at its rate, is counted truly, and is all that happens") {
  const double chance = GENERATE(0.0, 0.05, 1.0);
  const auto check_rate = [&](const ImpairedLink& link, uint64_t counted, uint64_t seen) {
    const transport::FaultCounts& all = link.counts;
    CHECK(counted == seen);
    CHECK(all.dropped + all.duplicated + all.reordered + all.corrupted + all.marked == counted);
    // Four standard deviations, though the seed is fixed.
    CHECK(std::abs(seen - chance * kImpairedFrames) <= 4 * std::sqrt(kImpairedFrames * chance * (1 - chance)));
  };
  const auto intact = [](const Left& one) { return one.frame == ImpairedLink::frame(one.number()); };
  SECTION("drop") {
    ImpairedLink link({.drop = chance});
    link.run();
    check_rate(link, link.counts.dropped, kImpairedFrames - link.count(intact));
    CHECK(std::ranges::is_sorted(link.left, {}, &Left::number));
  }
  SECTION("duplicate") {
    ImpairedLink link({.duplicate = chance});
    link.run();
    check_rate(link, link.counts.duplicated, link.count(intact) - kImpairedFrames);
  }
  SECTION("reorder") {
    ImpairedLink link({.reorder = chance});
    link.run();
    check_rate(link, link.counts.reordered, link.count([](const Left& one) {
      return one.time == 1s + one.number() / 4 * 10us + Impairment::kReorderDelay;
    }));
    CHECK(link.count(intact) == kImpairedFrames);
    CHECK(std::ranges::is_sorted(link.left, {}, &Left::number) == (chance != 0.05));
  }
  SECTION("corrupt") {
    ImpairedLink link({.corrupt = chance});
    link.run();
    uint64_t wrong_bits = 0;
    for (uint32_t number = 0; number < kImpairedFrames; number++) {
      const Bytes sent = ImpairedLink::frame(number), &got = link.left.at(number).frame;
      for (size_t i = 14; i < sent.size(); i++) wrong_bits += std::popcount<uint8_t>(sent[i] ^ got[i]);
    }
    check_rate(link, link.counts.corrupted, wrong_bits);
  }
  SECTION("ECN") {
    ImpairedLink link({.ecn = chance});
    link.run();
    check_rate(link, link.counts.marked, link.count([](const Left& one) { return (one.frame[15] & 3) == 3; }));
    wire::Packet packet;
    CHECK(link.count([&](const Left& one) { return wire::parse(one.frame, packet) == wire::Drop::kNone; }) ==
          kImpairedFrames);
  }
}

TEST_CASE("impairment: a seed gives the same result each time, and another seed or stream a different one") {
  const auto result = [](uint64_t seed, uint32_t stream) {
    return ImpairedLink({0.1, 0.1, 0.1, 0.1, 0.1, 1000, 0, seed}, stream).run(400).left;
  };
  CHECK((result(7, 0) == result(7, 0)));
  CHECK((result(7, 0) != result(8, 0)));
  CHECK((result(7, 0) != result(7, 1)));
}

TEST_CASE("impairment: a delay holds every frame for just that long, in order") {
  ImpairedLink link({.delay_ns = 300'000});
  link.run(400);
  REQUIRE(link.left.size() == 400);
  for (uint32_t number = 0; number < 400; number++) {
    REQUIRE((link.left[number] == Left{1s + number / 4 * 10us + 300us, ImpairedLink::frame(number)}));
  }
}

TEST_CASE("impairment: a rate spaces frames out, ahead of the delay, and the workers of a device share it") {
  const ipc::Faults faults{.delay_ns = 5000, .bits_per_second = 100'000'000};  // 20 us a frame
  const auto line = std::make_shared<std::atomic<int64_t>>(0);
  ImpairedLink link(faults, 0, line), other(faults, 1, line);
  link.run(100, 0us);
  for (uint32_t number = 0; number < 100; number++)
    REQUIRE(link.left.at(number).time == 1s + (number + 1) * 20us + 5us);
  CHECK(other.run(100, 0us).left.back().time == 1s + 200 * 20us + 5us);
  link.now = 2s;  // an idle line earns no credit
  CHECK(link.run(4).left.back().time == 2s + 4 * 20us + 5us);
}

TEST_CASE("impairment: frames beyond what it can hold are dropped and counted") {
  ImpairedLink link({.delay_ns = 1'000'000});
  link.run(Impairment::kMostHeld + 100, 0us);
  CHECK(link.counts.dropped == 100);
  CHECK(link.left.size() == Impairment::kMostHeld);
  CHECK(link.left.back().number() == Impairment::kMostHeld - 1);
}

}  // namespace
}  // namespace roced::test
