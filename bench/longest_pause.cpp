// Keeps QPs busy with WRITEs, beside some idle keys. It prints "ready", and at SIGUSR1 the longest time since then in
// which no WRITE completed.
#include <fmt/format.h>

#include <csignal>
#include <utility>

#include "bench/perf/endpoint.h"
#include "bench/program.h"

namespace roced::perf {
namespace {

volatile std::sig_atomic_t asked = 0;

// Half are regions, and half are windows. Closing the device frees them.
void add_keys(const Endpoint& end, uint32_t count) {
  for (uint32_t i = 0; i < count / 2; i++) {
    checked(ibv_reg_mr(end.pd(), end.source(), 64, 0), "ibv_reg_mr");
    checked(ibv_alloc_mw(end.pd(), IBV_MW_TYPE_2), "ibv_alloc_mw");
  }
}

void longest_pause(const Arguments& arguments) {
  constexpr uint32_t kBytes = 4096;
  Options options;
  options.qps = number_up_to(65536, arguments[0]);
  options.sizes = {kBytes};
  options.tx_depth = 8;
  Endpoint near(options, ""), far(options, Endpoint::device_after(""));
  near.connect(far.address());
  far.connect(near.address());
  add_keys(near, number_up_to(1'000'000, arguments[1]));
  ibv_sge sge{};
  ibv_send_wr wr = near.request(kBytes, sge);
  wr.send_flags |= IBV_SEND_SIGNALED;
  const auto post = [&](uint32_t qp) {
    wr.wr_id = qp;
    near.post(qp, wr);
  };
  for (uint32_t i = 0; i < options.qps * options.tx_depth; i++) post(i % options.qps);
  std::signal(SIGUSR1, [](int /*signal*/) { asked = 1; });

  Clock::time_point last = Clock::now();
  Clock::duration longest{};
  for (int64_t warm_up = 200'000; asked == 0;) {
    const std::span done = near.poll_sends();
    if (done.empty()) continue;
    const Clock::time_point before = std::exchange(last, Clock::now());
    if (warm_up < 0) longest = std::max(longest, last - before);
    for (const ibv_wc& wc : done) {
      post(wc.wr_id);
      if (warm_up-- != 0) continue;
      std::puts("ready");
      std::fflush(stdout);
    }
  }
  fmt::print("pause_ms {:.2f}\n", std::chrono::duration<double, std::milli>(longest).count());
}

}  // namespace
}  // namespace roced::perf

int main(int argc, char** argv) {
  return roced::perf::run_program({"longest-pause", "PAIRS", "KEYS"}, argc, argv, roced::perf::longest_pause);
}
