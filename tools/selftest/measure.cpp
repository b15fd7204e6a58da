#include "tools/selftest/measure.h"

#include <fmt/format.h>

#include <future>

namespace roced::selftest {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

struct Traffic {
  const char *key, *label, *unit;
  ibv_wr_opcode opcode;
  uint32_t bytes, batch;
  bool one_at_a_time = false;  // by fences, so that the program's own delays are left out
};

constexpr std::array kTraffic{
    Traffic{"write_gbps", "WRITE, 64 KiB", "Gb/s", IBV_WR_RDMA_WRITE, Connection::kBytes, 32},
    Traffic{"read_gbps", "READ, 64 KiB", "Gb/s", IBV_WR_RDMA_READ, Connection::kBytes, 32},
    Traffic{"write_mpps", "WRITE, 8 B", "M/s", IBV_WR_RDMA_WRITE, 8, Connection::kDepth / 4},
    Traffic{"read_mpps", "READ, 8 B", "M/s", IBV_WR_RDMA_READ, 8, Connection::kDepth / 4},
    Traffic{"round_trip_us", "Round trip of a READ", "µs", IBV_WR_RDMA_READ, 8, Connection::kDepth / 4, true},
};

// Messages a second.
double rate_of(Connection& connection, const Traffic& traffic, Seconds duration) {
  constexpr uint32_t kBatchesInFlight = 4;
  const auto post = [&] { connection.post(traffic.opcode, traffic.bytes, traffic.batch, traffic.one_at_a_time); };
  const auto await = [&] {
    const ibv_wc_status status = connection.await();
    if (status != IBV_WC_SUCCESS)
      throw std::runtime_error(fmt::format("{}: {}", traffic.label, ibv_wc_status_str(status)));
  };
  const Clock::time_point start = Clock::now();
  for (uint32_t i = 0; i < kBatchesInFlight - 1; i++) post();
  uint64_t batches = kBatchesInFlight - 1;
  for (; Clock::now() - start < duration; batches++) {
    post();
    await();
  }
  for (uint32_t i = 0; i < kBatchesInFlight - 1; i++) await();
  return static_cast<double>(batches * traffic.batch) / Seconds(Clock::now() - start).count();
}

}  // namespace

nlohmann::ordered_json measure(std::span<Connection* const> connections, Seconds each) {
  nlohmann::ordered_json figures;
  for (const Traffic& traffic : kTraffic) {
    std::vector<std::future<double>> rates;
    for (Connection* connection : connections.first(traffic.one_at_a_time ? 1 : connections.size()))
      rates.push_back(std::async(std::launch::async, rate_of, std::ref(*connection), traffic, each));
    double rate = 0;
    for (std::future<double>& one : rates) rate += one.get();
    figures[traffic.key] = traffic.one_at_a_time ? 1e6 / rate
                           : traffic.bytes == 8  ? rate / 1e6
                                                 : rate * traffic.bytes * 8 / 1e9;
  }
  return figures;
}

void print_tables(const nlohmann::ordered_json& facts, const nlohmann::ordered_json& figures) {
  fmt::print("\n| Set-up | |\n|---|---|\n");
  for (const auto& [name, fact] : facts.items())
    fmt::print("| {} | {} |\n", name, fact.is_string() ? fact.get<std::string>() : fact.dump());
  fmt::print("\n| Traffic | Figure |\n|---|---|\n");
  for (const Traffic& traffic : kTraffic)
    fmt::print("| {} | {:.3g} {} |\n", traffic.label, figures.at(traffic.key).get<double>(), traffic.unit);
  fmt::print("\n");
}

}  // namespace roced::selftest
