#include "bench/perf/options.h"

#include <CLI/CLI.hpp>

namespace roced::perf {
namespace {

// Flags that are not kept as they are given.
struct RawFlags {
  uint32_t size = 0;
  bool all = false;
  std::string atomic_type;
};

void add_flags(CLI::App& app, Options& o, RawFlags& raw) {
  const auto from_one_to = [](uint64_t most) { return CLI::Range(uint64_t{1}, most); };
  app.add_option("TEST", o.test, "What to measure")
      ->required()
      ->check(CLI::IsMember(
          {"write_bw", "read_bw", "send_bw", "atomic_bw", "write_lat", "read_lat", "send_lat", "atomic_lat"}));
  CLI::Option* server = app.add_option("SERVER", o.server, "Connect to this host; without it, be the server");
  CLI::Option* loopback = app.add_flag("--loopback", o.loopback, "Drive both ends from this thread")->excludes(server);
  app.add_option("--peer-dev", o.peer_device, "The other end's device (default: the next one)")->needs(loopback);
  app.add_option("-d,--ib-dev", o.device, "The device (default: the first)");
  app.add_option("-i,--ib-port", o.port, "Its port")->check(from_one_to(255));
  app.add_option("-x,--gid-index", o.gid_index, "Its GID (default: RoCEv2 over IPv4)")->check(CLI::Range(0, 255));
  app.add_option("-p,--port", o.tcp_port, "The TCP port for set-up")->check(from_one_to(65535));
  CLI::Option* size = app.add_option("-s,--size", raw.size, "Bytes in a message (default 65536; 2 for latency)");
  size->check(from_one_to(1U << 31));
  app.add_flag("-a,--all", raw.all, "Every power of two from 2 to 2^23")->excludes(size);
  CLI::Option* iterations =
      app.add_option("-n,--iters", o.iterations, "Messages for each QP")->check(from_one_to(1U << 30));
  app.add_option("-D,--duration", o.seconds, "Seconds to run a bandwidth test")
      ->check(CLI::Range(0.001, 86400.0))
      ->excludes(iterations);
  app.add_flag("-b,--bidirectional", o.bidirectional, "Both ends send; the figures are the sum");
  app.add_option("-q,--qp", o.qps, "How many QPs")->check(from_one_to(65536));
  app.add_option("-t,--tx-depth", o.tx_depth, "The send queue's depth")->check(from_one_to(1U << 15));
  app.add_option("-r,--rx-depth", o.rx_depth, "The receive queue's depth")->check(from_one_to(1U << 15));
  app.add_option("-l,--post_list", o.post_list, "Requests in each post")->check(from_one_to(1U << 15));
  app.add_option("-Q,--cq-mod", o.cq_moderation, "Requests for each completion")->check(from_one_to(1024));
  app.add_option("-I,--inline_size", o.inline_size, "Send inline up to this size");
  app.add_option("-m,--mtu", o.mtu, "The path MTU")->check(CLI::IsMember({256, 512, 1024, 2048, 4096}));
  app.add_option("-o,--outs", o.outstanding_reads, "Outstanding READs or atomics")->check(from_one_to(255));
  app.add_option("-u,--qp-timeout", o.timeout, "The ACK timeout, 4.096 us times 2 to this power")
      ->check(CLI::Range(0, 31));
  app.add_option("-c,--connection", o.connection, "The transport: UC has WRITE and SEND, and UD only SEND")
      ->transform(CLI::IsMember({"RC", "UC", "UD"}, CLI::ignore_case));
  app.add_option("-A,--atomic_type", raw.atomic_type, "The atomic operation (default FETCH_AND_ADD)")
      ->check(CLI::IsMember({"FETCH_AND_ADD", "CMP_AND_SWAP"}));
  app.add_flag("-F,--CPU-freq")->description("Ignored: times come from the system clock");
  app.add_flag("--report_gbits", o.gigabits, "Report Gb/s instead of MiB/s");
  app.add_flag("--json", o.json, "Print JSON instead of columns");
}

void choose_operation(Options& options, const RawFlags& raw) {
  options.latency = options.test.ends_with("_lat");
  if (options.test.starts_with("read")) options.verb = Verb::kRead;
  if (options.test.starts_with("send")) options.verb = Verb::kSend;
  if (options.test.starts_with("atomic")) {
    options.verb = raw.atomic_type == "CMP_AND_SWAP" ? Verb::kCompareSwap : Verb::kFetchAdd;
  } else if (!raw.atomic_type.empty()) {
    throw std::invalid_argument("-A applies only to atomic tests");
  }
  if (options.connection == "UC") {
    options.transport = Transport::kUc;
    if (options.fetches()) throw std::invalid_argument("UC has only WRITE and SEND");
  } else if (options.connection == "UD") {
    options.transport = Transport::kUd;
    if (options.verb != Verb::kSend) throw std::invalid_argument("UD has only SEND");
  }
}

void choose_sizes(Options& options, const RawFlags& raw) {
  if (options.atomic()) {
    if (raw.all || (raw.size != 0 && raw.size != 8)) throw std::invalid_argument("an atomic is always 8 bytes");
    options.sizes = {8};
  } else if (raw.all) {
    for (uint32_t size = 2; size <= 1U << 23; size *= 2) options.sizes.push_back(size);
  } else {
    options.sizes = {raw.size != 0 ? raw.size : options.latency ? 2 : 65536};
  }
}

}  // namespace

std::optional<Options> parse_options(int argc, char** argv) {
  Options options;
  RawFlags raw;
  CLI::App app("Bandwidth and latency of any verbs device, with perftest's flags and columns.", "roce-perf");
  add_flags(app, options, raw);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw std::invalid_argument(error.what());
  }

  choose_operation(options, raw);
  choose_sizes(options, raw);
  if (options.latency &&
      (options.seconds != 0 || options.bidirectional || options.qps != 1 || options.post_list != 1)) {
    throw std::invalid_argument("-D, -b, -q and -l apply only to bandwidth tests");
  }
  if (options.post_list > options.tx_depth) throw std::invalid_argument("--post_list is more than --tx-depth");
  if (options.test == "write_bw" && app.count("--iters") == 0) options.iterations = 5000;
  return options;
}

}  // namespace roced::perf
