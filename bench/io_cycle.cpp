// The rate of 4 KiB WRITEs that each have a key of their own, against plain ones. One thread drives both ends.
// Prints "name value" lines, in millions a second: the median of rounds in which all the kinds take turns.
#include <fmt/format.h>
#include <roced/verbs.h>

#include <algorithm>
#include <functional>
#include <map>

#include "bench/perf/endpoint.h"
#include "bench/program.h"

namespace roced::perf {
namespace {

constexpr uint32_t kBytes = 4096, kInFlight = 128, kCycles = 64'000, kRounds = 3;
constexpr unsigned kWritable = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;

Options make_options() {
  Options options;
  options.sizes = {kBytes};
  options.tx_depth = 4 * kInFlight;
  return options;
}

class Bench {
 public:
  Bench() {
    initiator_.connect(target_.address());
    target_.connect(initiator_.address());
    for (uint32_t slot = 0; slot < kInFlight; slot++) {
      windows_.push_back(checked(ibv_alloc_mw(target_.pd(), IBV_MW_TYPE_2), "ibv_alloc_mw"));
      regions_.push_back(checked(roced_alloc_mr(target_.pd(), 1), "roced_alloc_mr"));
    }
    pool_ = checked(roced_create_pool(target_.pd(), kInFlight, 1), "roced_create_pool");
  }
  Bench(const Bench&) = delete;
  Bench& operator=(const Bench&) = delete;
  ~Bench() {
    roced_destroy_pool(pool_);
    for (ibv_mw* window : windows_) ibv_dealloc_mw(window);
    for (ibv_mr* region : regions_) ibv_dereg_mr(region);
  }

  // As fast as WRITEs go: one completion for every sixteen.
  void plain() {
    in_order(initiator_, [&](uint32_t /*slot*/, unsigned flags) { write(0, target_.region()->rkey, flags); });
  }

  void windows() {
    per_io([&](uint32_t slot) {
      ibv_send_wr wr{};
      wr.wr_id = slot;
      wr.opcode = IBV_WR_BIND_MW;
      wr.send_flags = IBV_SEND_SIGNALED;
      wr.bind_mw = {windows_[slot],
                    ibv_inc_rkey(windows_[slot]->rkey),
                    {target_.region(), buffer_.addr, kBytes, IBV_ACCESS_REMOTE_WRITE}};
      target_.post(0, wr);
      return wr.bind_mw.rkey;
    });
  }

  void fast_regions() {
    per_io([&](uint32_t slot) { return fast_register(slot, IBV_SEND_SIGNALED); });
  }

  void pool() {
    std::vector<ibv_mr*> taken(kInFlight);
    per_io(
        [&](uint32_t slot) {
          taken[slot] =
              checked(roced_pool_map(pool_, target_.qp(0), &mapping_, slot, IBV_SEND_SIGNALED), "roced_pool_map");
          return taken[slot]->rkey;
        },
        [&](const ibv_wc& wc) { check(roced_pool_put(pool_, taken[wc.wr_id], &wc), "roced_pool_put"); });
  }

  // The key is the writer's own, and all three requests share a queue. Each invalidate waits for its WRITE's ACK.
  void one_queue() {
    in_order(target_, [&](uint32_t slot, unsigned flags) {
      ibv_sge source{};
      ibv_send_wr wr = target_.request(kBytes, source);
      source = {mapping_.iova, kBytes, fast_register(slot, 0)};
      target_.post(0, wr);
      invalidate(slot, source.lkey, flags);
    });
  }

 private:
  template <class Post>
  static void in_order(Endpoint& end, Post post) {
    constexpr uint32_t kPerCompletion = 16;
    for (uint32_t posted = 0, completed = 0; completed < kCycles;) {
      for (; posted < kCycles && posted - completed < kInFlight; posted++) {
        post(posted % kInFlight, (posted + 1) % kPerCompletion == 0 ? IBV_SEND_SIGNALED : 0);
      }
      completed += end.poll_sends().size() * kPerCompletion;
    }
  }

  // The target maps a key; when that completes the initiator writes; when that completes the target invalidates;
  // when that completes the slot starts again.
  template <class Map>
  void per_io(Map map, const std::function<void(const ibv_wc&)>& on_dead = nullptr) {
    std::vector<uint32_t> keys(kInFlight);
    uint32_t started = 0;
    for (; started < kInFlight; started++) keys[started] = map(started);
    for (uint32_t finished = 0; finished < kCycles;) {
      for (const ibv_wc& wc : target_.poll_sends()) {
        if (wc.opcode != IBV_WC_LOCAL_INV) {
          write(wc.wr_id, keys[wc.wr_id], IBV_SEND_SIGNALED);
          continue;
        }
        if (on_dead) on_dead(wc);
        finished++;
        if (started++ < kCycles) keys[wc.wr_id] = map(wc.wr_id);
      }
      for (const ibv_wc& wc : initiator_.poll_sends()) invalidate(wc.wr_id, keys[wc.wr_id], IBV_SEND_SIGNALED);
    }
  }

  uint32_t fast_register(uint32_t slot, unsigned flags) {
    const uint32_t key = ibv_inc_rkey(regions_[slot]->rkey);
    check(roced_post_fast_register(target_.qp(0), regions_[slot], key, &mapping_, slot, flags), "fast register");
    return key;
  }

  void write(uint32_t slot, uint32_t rkey, unsigned flags) {
    write_.wr_id = slot;
    write_.send_flags = flags;
    write_.wr.rdma = {buffer_.addr, rkey};
    initiator_.post(0, write_);
  }

  void invalidate(uint32_t slot, uint32_t key, unsigned flags) {
    ibv_send_wr wr{};
    wr.wr_id = slot;
    wr.opcode = IBV_WR_LOCAL_INV;
    wr.send_flags = flags;
    wr.invalidate_rkey = key;
    target_.post(0, wr);
  }

  const Options options_ = make_options();
  Endpoint initiator_{options_, ""}, target_{options_, Endpoint::device_after("")};
  ibv_sge source_{};
  ibv_send_wr write_ = initiator_.request(kBytes, source_);
  const ibv_sge buffer_{target_.address().target, kBytes, target_.region()->lkey};
  const roced_mapping mapping_{&buffer_, 1, nullptr, buffer_.addr, kWritable};
  std::vector<ibv_mw*> windows_;
  std::vector<ibv_mr*> regions_;
  roced_pool* pool_ = nullptr;
};

void run(const Arguments& /*none*/) {
  const std::map<std::string, void (Bench::*)()> kinds{{"io_plain", &Bench::plain},
                                                       {"io_window", &Bench::windows},
                                                       {"io_fast_region", &Bench::fast_regions},
                                                       {"io_pool", &Bench::pool},
                                                       {"io_one_queue", &Bench::one_queue}};
  Bench bench;
  std::map<std::string, std::vector<double>> rates;
  for (uint32_t round = 0; round < kRounds; round++) {
    for (const auto& [name, kind] : kinds) {
      const Clock::time_point start = Clock::now();
      (bench.*kind)();
      rates[name].push_back(kCycles / std::chrono::duration<double, std::micro>(Clock::now() - start).count());
    }
  }
  for (auto& [name, values] : rates) {
    std::ranges::sort(values);
    fmt::print("{} {:.3f}\n", name, values[kRounds / 2]);
  }
}

}  // namespace
}  // namespace roced::perf

int main(int argc, char** argv) { return roced::perf::run_program({"io-cycle"}, argc, argv, roced::perf::run); }
