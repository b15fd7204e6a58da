// The latency of 8-byte READs while another QP is kept full of 64 KiB WRITEs. Prints "name value" lines.
// One thread drives both, since two programs on one core would measure the kernel's scheduler.
#include <fmt/format.h>

#include <algorithm>

#include "bench/perf/roles.h"
#include "bench/program.h"

namespace roced::perf {
namespace {

constexpr uint32_t kBulkBytes = 65536, kReadBytes = 8;

struct Connection {
  explicit Connection(const Options& options) : near(options, ""), far(options, Endpoint::device_after("")) {
    near.connect(far.address());
    far.connect(near.address());
  }
  Endpoint near, far;
};

void read_beside_bulk(const Arguments& arguments) {
  Options writes, reads;
  writes.sizes = {kBulkBytes};
  writes.seconds = number_up_to(60'000, arguments[0]) / 1e3;
  reads.verb = Verb::kRead;
  reads.sizes = {kReadBytes};
  reads.iterations = static_cast<uint64_t>(writes.seconds * 1e7);  // more than there is time for
  Connection bulk(writes), small(reads);

  Bandwidth bandwidth;
  Latency latency;
  const std::unique_ptr<Role> writer = make_sender(writes, bulk.near, kBulkBytes, bandwidth);
  const std::unique_ptr<Role> reader = make_pinger(reads, small.near, kReadBytes, latency);
  while (writer->step()) reader->step();

  if (latency.samples.empty()) throw std::runtime_error("no READ completed");
  std::ranges::sort(latency.samples);
  fmt::print("reads {}\np50_us {:.2f}\np99_us {:.2f}\nbulk_gbps {:.3f}\n", latency.samples.size(),
             latency.percentile(500), latency.percentile(990), bandwidth.rate * kBulkBytes * 8 / 1e9);
}

}  // namespace
}  // namespace roced::perf

int main(int argc, char** argv) {
  return roced::perf::run_program({"read-beside-bulk", "MILLISECONDS"}, argc, argv, roced::perf::read_beside_bulk);
}
