// The rates of small messages of each kind, and of a random mix. One thread drives both ends, with 128 in flight.
// Prints "name value" lines, in millions a second: the median of rounds in which the kinds take turns.
#include <fmt/format.h>
#include <netinet/in.h>

#include <algorithm>
#include <bit>
#include <deque>
#include <random>

#include "bench/perf/endpoint.h"
#include "bench/program.h"

namespace roced::perf {
namespace {

constexpr uint32_t kInFlight = 128, kPerCompletion = 32, kRounds = 5;
constexpr uint32_t kSmallest = 8, kLargest = 128, kMixedQps = 64, kMixedSpan = 4096;

struct Kind {
  std::string_view name;
  Verb verb;
  ibv_wr_opcode opcode;
  enum Twist : uint8_t { kPlain, kInline, kIpv6, kDatagram, kMixed } twist = kPlain;

  bool uses_receives() const { return verb == Verb::kSend; }
};

constexpr std::array kKinds{Kind{"write", Verb::kWrite, IBV_WR_RDMA_WRITE},
                            Kind{"inline", Verb::kWrite, IBV_WR_RDMA_WRITE, Kind::kInline},
                            Kind{"ipv6", Verb::kWrite, IBV_WR_RDMA_WRITE, Kind::kIpv6},
                            Kind{"read", Verb::kRead, IBV_WR_RDMA_READ},
                            Kind{"fetch_add", Verb::kFetchAdd, IBV_WR_ATOMIC_FETCH_AND_ADD},
                            Kind{"send", Verb::kSend, IBV_WR_SEND},
                            Kind{"send_immediate", Verb::kSend, IBV_WR_SEND_WITH_IMM},
                            Kind{"write_immediate", Verb::kSend, IBV_WR_RDMA_WRITE_WITH_IMM},
                            Kind{"datagram", Verb::kSend, IBV_WR_SEND, Kind::kDatagram},
                            Kind{"mixed", Verb::kWrite, IBV_WR_RDMA_WRITE, Kind::kMixed}};

uint32_t global_ipv6_gid() {
  Options options;
  options.sizes = {kSmallest};
  const Endpoint end(options, "");
  ibv_gid gid{};
  for (int index = 0; ibv_query_gid(end.pd()->context, options.port, index, &gid) == 0; index++) {
    const auto address = std::bit_cast<in6_addr>(gid);
    if (gid.raw[0] != 0 && !IN6_IS_ADDR_LINKLOCAL(&address)) return index;
  }
  throw std::runtime_error("the device has no global IPv6 address");
}

Options options_for(const Kind& kind) {
  Options options;
  options.verb = kind.verb;
  options.sizes = {kind.twist == Kind::kMixed ? kMixedSpan : kSmallest};
  options.tx_depth = kInFlight;
  if (kind.twist == Kind::kInline) options.inline_size = kSmallest;
  if (kind.twist == Kind::kIpv6) options.gid_index = global_ipv6_gid();
  if (kind.twist == Kind::kDatagram) options.transport = Transport::kUd;
  if (kind.twist == Kind::kMixed) options.qps = kMixedQps;
  return options;
}

class Traffic {
 public:
  explicit Traffic(const Kind& kind) : kind_(kind) {
    from_.connect(to_.address());
    to_.connect(from_.address());
  }

  // `count` is a multiple of kPerCompletion.
  void measure(uint32_t count) {
    const Clock::time_point start = Clock::now();
    kind_.twist == Kind::kMixed ? mix(count) : stream(count);
    rates_.push_back(count / std::chrono::duration<double, std::micro>(Clock::now() - start).count());
  }

  void print() {
    std::ranges::sort(rates_);
    fmt::print("{} {:.3f}\n", kind_.name, rates_[rates_.size() / 2]);
  }

 private:
  // A message that uses a receive is in flight until that has completed too.
  void stream(uint32_t count) {
    ibv_sge sge{};
    ibv_send_wr wr = from_.request(kSmallest, sge);
    wr.opcode = kind_.opcode;
    if (wr.opcode == IBV_WR_RDMA_WRITE_WITH_IMM) wr.wr.rdma = {to_.address().target, to_.address().rkey};
    const unsigned flags = wr.send_flags;
    for (uint32_t posted = 0, sent = 0, received = kind_.uses_receives() ? 0 : count, done = 0; done < count;) {
      while (posted < count && posted - done < kInFlight) {
        wr.send_flags = flags | (++posted % kPerCompletion == 0 ? IBV_SEND_SIGNALED : 0);
        from_.post(0, wr);
      }
      sent += from_.poll_sends().size() * kPerCompletion;
      for (size_t left = received < count ? to_.poll_receives().size() : 0; left != 0; left--, received++)
        to_.post_receive(0);
      done = std::min(sent, received);
    }
  }

  // Each request has a random QP, direction, length and place, and is signaled.
  void mix(uint32_t count) {
    ibv_sge sge{};
    ibv_send_wr wr = from_.request(kSmallest, sge);
    wr.send_flags = IBV_SEND_SIGNALED;
    for (uint32_t posted = 0, done = 0; done < count; done += from_.poll_sends().size()) {
      for (; posted < count && posted - done < kInFlight; posted++) {
        const auto dice = std::bit_cast<std::array<uint16_t, 4>>(static_cast<uint64_t>(random_()));
        const uint64_t offset = dice[0] % (kMixedSpan - kLargest) & ~uint64_t{7};
        wr.opcode = dice[1] % 2 == 0 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
        wr.wr.rdma.remote_addr = to_.address().target + offset;
        sge.addr = from_.address().source + offset;
        sge.length = kSmallest + dice[2] % (kLargest - kSmallest + 1);
        from_.post(dice[3] % kMixedQps, wr);
      }
    }
  }

  const Kind& kind_;
  const Options options_ = options_for(kind_);
  Endpoint from_{options_, ""}, to_{options_, Endpoint::device_after("")};
  std::mt19937_64 random_{std::random_device()()};
  std::vector<double> rates_;
};

void run(const Arguments& arguments) {
  const uint32_t messages = number_up_to(1'000'000'000, arguments[1]);
  if (messages % (kRounds * kPerCompletion) != 0)
    throw std::invalid_argument(fmt::format("MESSAGES must be a multiple of {}", kRounds * kPerCompletion));
  std::deque<Traffic> all;
  for (const Kind& kind : kKinds) {
    if (arguments[0] == "all" || arguments[0] == kind.name) all.emplace_back(kind);
  }
  if (all.empty()) throw std::invalid_argument("there is no kind called '" + arguments[0] + "'");
  for (uint32_t round = 0; round < kRounds; round++) {
    for (Traffic& traffic : all) traffic.measure(messages / kRounds);
  }
  for (Traffic& traffic : all) traffic.print();
}

}  // namespace
}  // namespace roced::perf

int main(int argc, char** argv) {
  return roced::perf::run_program({"small-messages", "KIND|all", "MESSAGES"}, argc, argv, roced::perf::run);
}
