#include "bench/perf/report.h"

#include <fmt/format.h>

#include <cmath>
#include <numeric>

namespace roced::perf {
namespace {

void print_rule() { fmt::print("{:-<87}\n", ""); }

}  // namespace

nlohmann::json bandwidth_row(uint32_t size, const Bandwidth& bandwidth) {
  const double gigabits = size * 8.0 / 1e9;
  return {{"bytes", size},
          {"iterations", bandwidth.messages},
          {"bw_peak_gbps", bandwidth.peak_rate * gigabits},
          {"bw_average_gbps", bandwidth.rate * gigabits},
          {"msg_rate_mpps", bandwidth.rate / 1e6}};
}

nlohmann::json latency_row(uint32_t size, Latency latency) {
  std::vector<double>& samples = latency.samples;
  std::ranges::sort(samples);
  const auto count = static_cast<double>(samples.size());
  const double mean = std::reduce(samples.begin(), samples.end()) / count;
  double squares = 0;
  for (const double sample : samples) squares += (sample - mean) * (sample - mean);
  return {{"bytes", size},
          {"iterations", samples.size()},
          {"t_min_us", samples.front()},
          {"t_max_us", samples.back()},
          {"t_avg_us", mean},
          {"t_stdev_us", std::sqrt(squares / count)},
          {"p50_us", latency.percentile(500)},
          {"p99_us", latency.percentile(990)},
          {"p99_9_us", latency.percentile(999)}};
}

Report::Report(const Options& options, const Endpoint& end)
    : options_(options), document_{{"test", options.test},        {"connection", options.connection},
                                   {"device", end.device_name()}, {"mtu", end.path_mtu()},
                                   {"qps", options.qps},          {"results", nlohmann::json::array()}} {
  if (options.json) return;
  print_rule();
  fmt::print(" {} on {}: {}, {} QP{}, MTU {}, TX depth {}, inline up to {}{}\n", options.test, end.device_name(),
             options.connection, options.qps, options.qps == 1 ? "" : "s", end.path_mtu(), end.tx_depth(),
             options.inline_size, options.bidirectional ? ", both ways" : "");
  print_rule();
  if (options.latency) {
    fmt::print(
        " #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    t_stdev[usec]   "
        "99% percentile[usec]   99.9% percentile[usec]\n");
  } else {
    fmt::print(" #bytes     #iterations    BW peak[{0}]    BW average[{0}]   MsgRate[Mpps]\n",
               options.gigabits ? "Gb/sec" : "MB/sec");
  }
}

void Report::add(const nlohmann::json& row) {
  document_["results"].push_back(row);
  if (options_.json) return;
  const auto value = [&](const char* name) { return row.at(name).get<double>(); };
  const auto count = [&](const char* name) { return row.at(name).get<uint64_t>(); };
  if (options_.latency) {
    fmt::print(" {:<7} {:<13} {:<14.2f} {:<12.2f} {:<18.2f} {:<14.2f} {:<15.2f} {:<22.2f} {:.2f}\n", count("bytes"),
               count("iterations"), value("t_min_us"), value("t_max_us"), value("p50_us"), value("t_avg_us"),
               value("t_stdev_us"), value("p99_us"), value("p99_9_us"));
  } else {
    const double unit = options_.gigabits ? 1 : 1e9 / 8 / (1 << 20);  // perftest's MB is 2^20 bytes
    fmt::print(" {:<10} {:<14} {:<18.2f} {:<20.2f} {:.6f}\n", count("bytes"), count("iterations"),
               value("bw_peak_gbps") * unit, value("bw_average_gbps") * unit, value("msg_rate_mpps"));
  }
  if (const uint64_t lost = row.value("lost", uint64_t{0}); lost != 0) {
    fmt::print("   ({} {} lost)\n", lost, options_.latency ? "more round trips were" : "of these were");
  }
  std::fflush(stdout);
}

void Report::finish() const {
  if (options_.json) {
    fmt::print("{}\n", document_.dump(2));
  } else {
    print_rule();
  }
}

}  // namespace roced::perf
