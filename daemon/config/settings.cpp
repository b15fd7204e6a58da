#include "daemon/config/settings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>

#include "daemon/config/config_text.h"
#include "daemon/config/cores.h"
#include "daemon/config/like.h"
#include "daemon/server/listen_address.h"
#include "daemon/transport/tenant.h"
#include "ipc/socket.h"
#include "ipc/support/suggest.h"
#include "ipc/support/units.h"

namespace roced::config {
namespace {

using Type = Setting::Type;
using Scope = Setting::Scope;
using Text = const std::string&;

mode_t parse_mode(std::string_view text) {
  mode_t mode = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), mode, 8);
  if (error != std::errc() || end != text.end() || mode > 0777 || text.size() < 3) {
    throw std::invalid_argument(fmt::format("'{}' is not a mode; write three octal digits, such as 660", text));
  }
  return mode;
}

std::vector<Setting> daemon_settings() {
  return {
      {"cores", Type::kList, "LIST", R"("0,2-3")", "Pin one worker to each core, as in 0,2-3",
       [](Config& config, Text text) { config.cores = parse_cores(text); }},
      {"workers", Type::kNumber, "N", "4", "How many workers (default: one for each of --cores, or else 1)",
       [](Config& config, Text text) {
         config.worker_count = between(text, ipc::parse_number, "1", std::to_string(ipc::kMaxWorkers));
       }},
      {"idle", Type::kText, "sleep|poll", R"("poll")", "What a worker does without work (default sleep)",
       [](Config& config, Text text) {
         config.idle = one_of(text, {"sleep", "poll"}) == "poll" ? worker::Idle::kPoll : worker::Idle::kSleep;
       }},
      {"strict-keys", Type::kSwitch, "", "true",
       "Fail binds and fast registrations that repeat the tag or carry foreign upper bits",
       [](Config& config, Text text) { config.strict_keys = text == "true"; }},
      {"log-level", Type::kText, "debug|info|warn|error|off", R"("warn")",
       "How much to write to standard error (default info)",
       [](Config& config, Text text) {
         config.log_level = one_of(text, {"debug", "info", "warn", "error", "off"});
       }},
      {"metrics", Type::kNumber, "[ADDRESS:]PORT", R"("127.0.0.1:9479")",
       "Serve Prometheus metrics, on 127.0.0.1 unless an address is given (default off)",
       [](Config& config, Text text) {
         const bool off = text == "off" || text == "false" || text == "no" || text == "none";
         if (!off) server::parse_listen_address(text);
         config.metrics = off ? "" : text;
       }},
      {"metrics-clients", Type::kSwitch, "", "true",
       "Add each client's process name, objects and traffic to the metrics",
       [](Config& config, Text text) { config.metrics_clients = text == "true"; }},
  };
}

std::vector<Setting> access_settings() {
  return {
      {"socket", Type::kText, "PATH", R"("/run/roced/roced.sock")", "The control socket; also ROCED_SOCKET",
       [](Config& config, Text text) {
         config.socket = ipc::expand_home(text);
         ipc::socket_address(config.socket);
       }},
      {"socket-owner", Type::kNumber, "USER", R"("roced")", "Its owner (default: the daemon's user)",
       [](Config& config, Text text) { config.socket_access.owner = server::find_account(text).uid; }},
      {"socket-group", Type::kNumber, "GROUP", R"("roced")", "Its group (default: the daemon's group)",
       [](Config& config, Text text) { config.socket_access.group = server::find_group(text); }},
      {"socket-mode", Type::kMode, "OCTAL", R"("660")",
       "Its mode: whoever may write may connect (default: 660 with a group, or else by the umask)",
       [](Config& config, Text text) { config.socket_access.mode = parse_mode(text); }},
      {"only-descendants-of", Type::kNumber, "PID", "1234",
       "Of other users, admit only this process's descendants; the default mode is then 666",
       [](Config& config, Text text) {
         config.socket_access.ancestor = between(text, ipc::parse_number, "1", "4194304");
       }},
      {"user", Type::kNumber, "USER", R"("roced")", "Become this user once the ports are open",
       [](Config& config, Text text) { config.user = server::find_account(text); }},
  };
}

std::vector<Setting> protection_settings() {
  using ipc::Quotas;
  const auto count = [](Text name, uint64_t Quotas::*member, Text what) {
    const std::string most = std::to_string(Quotas{}.*member);
    const auto apply = [=](Config& config, Text text) {
      config.protection.quotas.*member = between(text, ipc::parse_number, "0", most);
    };
    return Setting{name, Type::kNumber, "N", "100", what + " (default " + most + ")", apply};
  };
  const auto size = [](Text name, uint64_t Quotas::*member, Text least, Text what) {
    const std::string most = std::to_string(Quotas{}.*member >> 30) + "GiB";
    const auto apply = [=](Config& config, Text text) {
      config.protection.quotas.*member = between(text, ipc::parse_bytes, least, most);
    };
    return Setting{name, Type::kNumber, "SIZE", R"("1GiB")", what + " (default " + most + ")", apply};
  };
  const control::Protection defaults;
  return {
      count("max-qps", &Quotas::qps, "Queue pairs"),
      count("max-cqs", &Quotas::cqs, "Completion queues"),
      count("max-srqs", &Quotas::srqs, "Shared receive queues"),
      count("max-pds", &Quotas::pds, "Protection domains"),
      count("max-channels", &Quotas::channels, "Completion channels"),
      count("max-keys", &Quotas::keys, "Memory regions and windows"),
      count("max-address-handles", &Quotas::address_handles, "Address handles"),
      size("max-ring-bytes", &Quotas::ring_bytes, "1MiB", "Memory for queues"),
      size("max-mapped-bytes", &Quotas::mapped_bytes, "0", "Registered memory that the daemon maps"),
      {"max-user-connections", Type::kNumber, "N", "64",
       fmt::format("Connections of each user but root and the daemon's (default {})", defaults.user_connections),
       [](Config& config, Text text) {
         config.protection.user_connections =
             between(text, ipc::parse_number, "1", std::to_string(control::Protection::kMaxConnections));
       }},
  };
}

std::vector<Setting> share_settings() {
  using control::Protection;
  // The value is USER=AMOUNT.
  const auto row = [](Text name, Text amount, Text example, Text help, std::map<uint32_t, uint64_t> Protection::*table,
                      uint64_t (*parse)(Text)) {
    const auto apply = [=](Config& config, Text text) {
      const size_t equals = text.rfind('=');
      if (equals == std::string::npos)
        throw std::invalid_argument("'" + text + "' names no user; write it as in " + example);
      const std::string user(trimmed(text.substr(0, equals)));
      const uint64_t value = parse(std::string(trimmed(text.substr(equals + 1))));
      (config.protection.*table)[user == "*" ? Protection::kOtherUsers : server::find_account(user).uid] = value;
    };
    return Setting{name, Type::kRepeated, "USER=" + amount, '"' + example + '"', help, apply};
  };
  return {
      row("user-weight", "N", "root=4",
          "A user's share of a busy link, from 1 (the default) to 100; * is all others; may be repeated",
          &Protection::weights,
          [](Text text) {
            return between(text, ipc::parse_number, "1", std::to_string(transport::Tenant::kMostWeight));
          }),
      row("user-rate", "BITS", "*=10Gbit",
          "The most that a user sends on each device, or none (the default); may be repeated",
          &Protection::bits_per_second,
          [](Text text) { return text == "none" ? 0 : between(text, ipc::parse_bit_rate, "1Mbit", "1000Gbit"); }),
  };
}

std::vector<Setting> port_settings() {
  const auto row = [](Scope scope, Text name, Type type, Text value_name, Text example, Text help) {
    const auto apply = [name](Config& config, Text text) {
      net::apply_flag(config.network, name, name == "shared-link" ? ipc::expand_home(text) : text);
    };
    return Setting{name, type, value_name, example, help, apply, scope};
  };
  return {
      row(Scope::kNewPort, "interface", Type::kText, "NAME", R"("eth0")", "Share a kernel interface and its addresses"),
      row(Scope::kLastPort, "driver", Type::kText, "auto|af_xdp|af_packet|udp", R"("af_packet")",
          "For an interface: how to reach it (default auto)"),
      row(Scope::kNewPort, "routed", Type::kText, "ADDRESS", R"("192.0.2.1")",
          "Serve an address of this host over whatever routes the kernel has"),
      row(Scope::kNewPort, "dpdk", Type::kText, "DEVARGS", R"("0000:03:00.0")",
          "Take over a PCI or virtual device, as in 0000:03:00.0"),
      row(Scope::kNewPort, "shared-link", Type::kText, "PATH", R"("/run/link")",
          "Join, by shared memory, the other daemon that names this socket"),
      row(Scope::kLastPort, "address", Type::kRepeated, "CIDR", R"("192.0.2.1/24")",
          "For --dpdk or --shared-link: an IPv4 or IPv6 address; may be repeated"),
      row(Scope::kLastPort, "gateway", Type::kRepeated, "IP", R"("192.0.2.254")",
          "Its router, one for each IP version"),
      row(Scope::kLastPort, "vlan", Type::kNumber, "ID", "5", "Its VLAN"),
      row(Scope::kLastPort, "mtu", Type::kNumber, "BYTES", "4200",
          "Its link's MTU: 1500 for --dpdk and --routed, and 4180 for --shared-link, unless given"),
      row(Scope::kLastPort, "queues", Type::kNumber, "N", "1",
          "For --dpdk: the most queues to use each way (default one for each worker)"),
      row(Scope::kDaemon, "eal", Type::kRepeated, "FLAGS", R"("--iova-mode va")",
          "More flags for DPDK, as in --eal='--iova-mode va'"),
      {"port-timeout", Type::kNumber, "TIME", R"("2min")",
       fmt::format("How long any port may take to open or close, or 0 for no limit (default {}s)",
                   net::Options{}.port_timeout / std::chrono::seconds(1)),
       [](Config& config, Text text) {
         const bool unlimited = ipc::parse_nanoseconds(text) == 0;
         config.network.port_timeout =
             std::chrono::nanoseconds(unlimited ? 0 : between(text, ipc::parse_nanoseconds, "100ms", "60min"));
       }},
  };
}

// A number that `parse` reads, stored at `member` of the `part` of the configuration.
template <class Part, class Value, class Parse>
Setting quantity(Text name, Text value_name, Part control::SharedSettings::*part, Value Part::*member, Parse parse,
                 const char* least, Text example, Text help) {
  const auto apply = [=](Config& config, Text text) {
    if (parse(text) < parse(least)) throw std::invalid_argument("'" + text + "' is too small; give at least " + least);
    config.*part.*member = static_cast<Value>(parse(text));
  };
  return {name, Type::kNumber, value_name, example, help, apply};
}

std::vector<Setting> congestion_settings() {
  using Dcqcn = transport::CongestionSettings;
  constexpr auto kPart = &Config::congestion;
  return {
      {"congestion", Type::kText, "dcqcn|off", R"("off")",
       "Whether to send ECN-capable frames, and to send and obey CNPs (default dcqcn)",
       [](Config& config, Text text) {
         config.dcqcn = one_of(text, {"dcqcn", "off"}) == "dcqcn";
       }},
      {"loss-recovery", Type::kText, "selective|probes|plain", R"("plain")",
       "Selective repeat between Roced ends (the default); only go-back-N with probes; or go-back-N alone",
       [](Config& config, Text text) {
         const std::string how(one_of(text, {"selective", "probes", "plain"}));
         config.recovery.selective_repeat = how == "selective";
         config.recovery.probes = how != "plain";
       }},
      quantity("dcqcn-line-rate", "BITS", kPart, &Dcqcn::line_rate, ipc::parse_bit_rate, "1Mbit", R"("100Gbit")",
               "The rate that a first CNP cuts"),
      quantity("dcqcn-least-rate", "BITS", kPart, &Dcqcn::least_rate, ipc::parse_bit_rate, "1Mbit", R"("10Mbit")",
               "No QP is slowed below this"),
      quantity("dcqcn-additive-step", "BITS", kPart, &Dcqcn::additive_step, ipc::parse_bit_rate, "1kbit", R"("5Mbit")",
               "The additive increase"),
      quantity("dcqcn-hyper-step", "BITS", kPart, &Dcqcn::hyper_step, ipc::parse_bit_rate, "1kbit", R"("200Mbit")",
               "The hyper increase"),
      quantity("dcqcn-cnp-interval", "TIME", kPart, &Dcqcn::cnp_interval, ipc::parse_nanoseconds, "0", R"("50us")",
               "The least time between a QP's CNPs"),
      quantity("dcqcn-alpha-period", "TIME", kPart, &Dcqcn::alpha_period, ipc::parse_nanoseconds, "1us", R"("55us")",
               "How often alpha decays"),
      quantity("dcqcn-increase-period", "TIME", kPart, &Dcqcn::increase_period, ipc::parse_nanoseconds, "1us",
               R"("120us")", "The time between increases"),
      quantity("dcqcn-increase-bytes", "SIZE", kPart, &Dcqcn::increase_bytes, ipc::parse_bytes, "4KiB", R"("10MB")",
               "The bytes between increases"),
      quantity("dcqcn-fast-recovery", "N", kPart, &Dcqcn::fast_recovery_steps, ipc::parse_number, "0", "5",
               "Increases before the target rate grows"),
      quantity("dcqcn-gain", "P", kPart, &Dcqcn::gain, ipc::parse_probability, "0.000001", "0.004",
               "The weight of a CNP in alpha"),
  };
}

}  // namespace

std::string one_of(Text text, const std::vector<std::string>& choices) {
  if (std::ranges::count(choices, text) != 0) return text;
  const std::optional<std::string> meant = ipc::nearest(text, choices);
  throw std::invalid_argument(fmt::format("'{}' is not one of {}{}", text, fmt::join(choices, ", "),
                                          meant ? "; did you mean '" + *meant + "'?" : ""));
}

uint64_t between(Text text, uint64_t (*parse)(std::string_view), Text least, Text most) {
  const uint64_t value = parse(text);
  if (value >= parse(least) && value <= parse(most)) return value;
  throw std::invalid_argument(fmt::format("'{}' is out of range; give from {} to {}", text, least, most));
}

const std::vector<Setting>& settings() {
  static const std::vector<Setting> table = [] {
    std::vector<Setting> all;
    const auto add = [&](const char* group, std::vector<Setting> rows, bool fixed = false) {
      for (Setting& row : rows) {
        row.fixed = fixed && row.name != "socket" && row.name != "port-timeout";
        all.emplace_back(std::move(row)).group = group;
      }
    };
    add("The daemon", daemon_settings());
    add("Access", access_settings(), true);
    add("The device", device_settings(), true);
    add("Limits on each client", protection_settings());
    add("Sharing the links", share_settings());
    add("Ports (each becomes a device, and the flags after it describe it)", port_settings(), true);
    add("Congestion control", congestion_settings());
    return all;
  }();
  return table;
}

}  // namespace roced::config
