// What a storage client that guards its buffers with windows posts for each request: two BINDs and a fenced SEND. The
// server answers by a SEND that invalidates one window, and the client invalidates the other. One thread drives both.
// Prints "name value" lines, in millions a second, for that and for the two SENDs alone.
#include <fmt/format.h>

#include <algorithm>

#include "bench/perf/endpoint.h"
#include "bench/program.h"

namespace roced::perf {
namespace {

constexpr uint32_t kMessageBytes = 64, kWindowBytes = 4096, kInFlight = 64, kPerCompletion = 16;
constexpr uint32_t kRequests = 128'000, kRounds = 3;

Options make_options() {
  Options options;
  options.verb = Verb::kSend;
  options.sizes = {kWindowBytes};
  options.tx_depth = 8 * kInFlight;
  return options;
}

class Exchange {
 public:
  Exchange() {
    client_.connect(server_.address());
    server_.connect(client_.address());
    for (uint32_t i = 0; i < 2 * kInFlight; i++)
      windows_.emplace_back(checked(ibv_alloc_mw(client_.pd(), IBV_MW_TYPE_2), "ibv_alloc_mw"), ibv_dealloc_mw);
  }

  double rate(bool with_windows) {
    const Clock::time_point start = Clock::now();
    for (uint32_t asked = 0, answered = 0, done = 0; done < kRequests;) {
      for (; asked < kRequests && asked - done < kInFlight; asked++) ask(asked, with_windows);
      for (size_t left = server_.poll_receives().size(); left != 0; left--) answer(answered++, with_windows);
      for (size_t left = client_.poll_receives().size(); left != 0; left--) finish(done++, with_windows);
      client_.poll_sends();
      server_.poll_sends();
    }
    return kRequests / std::chrono::duration<double, std::micro>(Clock::now() - start).count();
  }

 private:
  static unsigned signal_for(uint32_t request) { return request % kPerCompletion == 0 ? IBV_SEND_SIGNALED : 0; }
  ibv_mw* window(uint32_t request, uint32_t which) const { return windows_[request % kInFlight * 2 + which].get(); }

  void ask(uint32_t request, bool with_windows) {
    ibv_sge message{};
    std::array<ibv_send_wr, 3> chain{{{}, {}, client_.request(kMessageBytes, message)}};
    for (const uint32_t which : {0, 1}) {
      chain[which].next = &chain[which + 1];
      chain[which].opcode = IBV_WR_BIND_MW;
      chain[which].bind_mw = {window(request, which),
                              ibv_inc_rkey(window(request, which)->rkey),
                              {client_.region(), client_.address().source, kWindowBytes,
                               which == 0 ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE}};
    }
    chain[2].send_flags = signal_for(request) | (with_windows ? IBV_SEND_FENCE : 0);
    client_.post(0, chain[with_windows ? 0 : 2]);
    if (with_windows) {
      for (const uint32_t which : {0, 1}) window(request, which)->rkey = chain[which].bind_mw.rkey;
    }
  }

  void answer(uint32_t request, bool with_windows) {
    server_.post_receive(0);
    ibv_sge message{};
    ibv_send_wr wr = server_.request(kMessageBytes, message);
    wr.send_flags = signal_for(request);
    wr.opcode = with_windows ? IBV_WR_SEND_WITH_INV : IBV_WR_SEND;
    wr.invalidate_rkey = window(request, 1)->rkey;
    server_.post(0, wr);
  }

  void finish(uint32_t request, bool with_windows) {
    client_.post_receive(0);
    ibv_send_wr wr{};
    wr.opcode = IBV_WR_LOCAL_INV;
    wr.invalidate_rkey = window(request, 0)->rkey;
    if (with_windows) client_.post(0, wr);
  }

  const Options options_ = make_options();
  Endpoint client_{options_, ""}, server_{options_, Endpoint::device_after("")};
  std::vector<std::unique_ptr<ibv_mw, int (*)(ibv_mw*)>> windows_;
};

void run(const Arguments& /*none*/) {
  Exchange exchange;
  std::array<double, kRounds> plain{}, chain{};
  for (uint32_t round = 0; round < kRounds; round++) {
    plain[round] = exchange.rate(false);
    chain[round] = exchange.rate(true);
  }
  std::ranges::sort(plain);
  std::ranges::sort(chain);
  fmt::print("plain {:.3f}\nchain {:.3f}\n", plain[kRounds / 2], chain[kRounds / 2]);
}

}  // namespace
}  // namespace roced::perf

int main(int argc, char** argv) { return roced::perf::run_program({"window-chain"}, argc, argv, roced::perf::run); }
