// The rate of verbs that are requests to the daemon, in thousands a second, from CLIENTS contexts at once.
#include <fmt/format.h>

#include <future>

#include "bench/perf/endpoint.h"
#include "bench/program.h"

namespace roced::perf {
namespace {

constexpr std::chrono::milliseconds kLength(300);

// Each makes two calls.
void register_and_deregister(const Endpoint& end) {
  std::array<uint8_t, 64> bytes{};
  ibv_mr* region = checked(ibv_reg_mr(end.pd(), bytes.data(), bytes.size(), IBV_ACCESS_LOCAL_WRITE), "ibv_reg_mr");
  check(ibv_dereg_mr(region), "ibv_dereg_mr");
}

void create_and_destroy_qp(const Endpoint& end) {
  ibv_qp_init_attr wanted{nullptr, end.qp(0)->send_cq, end.qp(0)->recv_cq, nullptr, {1, 1, 1, 1, 0}, IBV_QPT_RC, 0};
  check(ibv_destroy_qp(checked(ibv_create_qp(end.pd(), &wanted), "ibv_create_qp")), "ibv_destroy_qp");
}

double thousands_a_second(const std::vector<std::unique_ptr<Endpoint>>& ends, void (*two_calls)(const Endpoint&)) {
  const Clock::time_point start = Clock::now();
  std::vector<std::future<uint64_t>> counts;
  counts.reserve(ends.size());
  for (const auto& end : ends) {
    counts.push_back(std::async(std::launch::async, [&] {
      uint64_t calls = 0;
      for (; Clock::now() < start + kLength; calls += 2) two_calls(*end);
      return calls;
    }));
  }
  uint64_t calls = 0;
  for (std::future<uint64_t>& count : counts) calls += count.get();
  return static_cast<double>(calls) / std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

void measure_calls(const Arguments& arguments) {
  Options options;
  options.sizes = {8};
  std::vector<std::unique_ptr<Endpoint>> ends(number_up_to(256, arguments[0]));
  for (auto& end : ends) end = std::make_unique<Endpoint>(options, "");
  fmt::print("regions {:.3f}\n", thousands_a_second(ends, register_and_deregister));
  fmt::print("qps {:.3f}\n", thousands_a_second(ends, create_and_destroy_qp));
}

}  // namespace
}  // namespace roced::perf

int main(int argc, char** argv) {
  return roced::perf::run_program({"control-calls", "CLIENTS"}, argc, argv, roced::perf::measure_calls);
}
