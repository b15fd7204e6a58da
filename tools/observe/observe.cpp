#include "tools/observe/observe.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <pwd.h>

#include "ipc/support/units.h"
#include "tools/observe/capture.h"
#include "tools/observe/inspect.h"
#include "tools/observe/listings.h"
#include "tools/observe/top.h"
#include "tools/parsed_option.h"

namespace roced::tools {
namespace {

using Parser = uint64_t (*)(std::string_view);

// `range` says the bounds in words.
std::function<uint64_t(std::string_view)> bounded(Parser parse, uint64_t least, uint64_t most, const char* range) {
  return [=](std::string_view text) {
    const uint64_t value = parse(text);
    if (value < least || value > most) throw std::invalid_argument(fmt::format("'{}' is not {}", text, range));
    return value;
  };
}

uint64_t parse_user(std::string_view text) {
  if (const passwd* user = getpwnam(std::string(text).c_str())) return user->pw_uid;
  if (text.empty() || std::isdigit(static_cast<unsigned char>(text.front())) == 0)
    throw std::invalid_argument(fmt::format("there is no user '{}'", text));
  return ipc::parse_number(text);
}

// Gives it as the daemon writes it.
std::string parse_address(const std::string& text) {
  const int family = text.find(':') == std::string::npos ? AF_INET : AF_INET6;
  in6_addr address{};
  std::array<char, INET6_ADDRSTRLEN> usual{};
  if (inet_pton(family, text.c_str(), &address) != 1) throw CLI::ValidationError("'" + text + "' is not an IP address");
  return inet_ntop(family, &address, usual.data(), usual.size());
}

// The commands, and the values of their flags. Only one command runs, so they share them.
class Commands : public std::enable_shared_from_this<Commands> {
 public:
  Commands(CLI::App& app, const std::string& socket) : app_(app), socket_(socket) {}

  void add_all() {
    add_totals();
    add_listings();
    add_keys();
    add_top();
    add_capture();
  }

 private:
  CLI::App& add(CLI::App& parent, const char* name, const char* help, std::function<void(ipc::Connection&)> run) {
    CLI::App* command = parent.add_subcommand(name, help);
    command->add_flag("-j,--json", json_, "Print JSON");
    command->callback([self = shared_from_this(), command, run = std::move(run)] {
      if (!command->get_subcommands().empty()) return;
      ipc::Connection daemon(self->socket_);
      run(daemon);
      if (std::fflush(stdout) != 0) ipc::throw_errno("standard output");
    });
    return *command;
  }

  CLI::Option* filter_text(CLI::App& command, const char* flag, const char* type, const char* field, const char* help) {
    const auto take = [this, field](const std::string& text) { filter_.texts[field] = text; };
    return command.add_option_function<std::string>(flag, take, help)->type_name(type);
  }

  void filter_word(CLI::App& command, const char* flag, const char* field, const std::vector<std::string>& words,
                   const char* help) {
    filter_text(command, flag, "WORD", field, help)->transform(CLI::IsMember(words, CLI::ignore_case));
  }

  void filter_number(CLI::App& command, const char* flag, const char* type, const char* field, uint32_t most,
                     const char* help, Parser parse = ipc::parse_number) {
    const auto take = [this, flag, field, most, parse](const std::string& text) {
      try {
        const uint64_t number = parse(text);
        if (number > most) throw std::invalid_argument(fmt::format("'{}' is above {}", text, most));
        filter_.numbers[field] = number;
      } catch (const std::invalid_argument& error) {
        throw CLI::ValidationError(flag, error.what());
      }
    };
    command.add_option_function<std::string>(flag, take, help)->type_name(type);
  }

  void filter_by_device_and_pid(CLI::App& command) {
    filter_text(command, "-d,--device", "DEVICE", "device", "Only this device's, as in roced0");
    filter_number(command, "--pid", "PID", "pid", INT32_MAX, "Only this process's");
  }

  void filter_by_owner(CLI::App& command) {
    filter_by_device_and_pid(command);
    filter_text(command, "--process", "NAME", "process", "Only those of processes with this name");
    filter_number(command, "--user", "USER", "uid", UINT32_MAX, "Only this user's, by name or number", parse_user);
  }

  void filter_by_connection(CLI::App& command) {
    filter_number(command, "--qpn", "QPN", "qpn", 0xFFFFFF, "Only for this QP, as in 0x1a2b3c");
    filter_number(command, "--peer-qpn", "QPN", "peer_qpn", 0xFFFFFF, "Only those connected to this QP");
    const auto take = [this](const std::string& text) { filter_.texts["peer"] = parse_address(text); };
    command.add_option_function<std::string>("--peer", take, "Only those connected to this address")
        ->type_name("ADDRESS");
    filter_word(command, "--type", "type", {"RC", "UC", "UD", "XRC_SEND", "XRC_RECV"}, "Only for this type of QP");
  }

  void add_totals() {
    add(app_, "status", "Show devices, workers and counters",
        [this](ipc::Connection& daemon) { show_status(daemon, stats_.device, json_); })
        .add_option("-d,--device", stats_.device, "Leave out the other devices")
        ->type_name("DEVICE");
    CLI::App& stats = add(app_, "stats", "Show every counter, and drops by reason",
                          [this](ipc::Connection& daemon) { show_stats(daemon, stats_, json_); });
    stats.add_option("-d,--device", stats_.device, "Only this device's")->type_name("DEVICE");
    add_parsed(stats, "--worker", "N", stats_.worker, ipc::parse_number, "Only this worker's");
    stats.add_flag("--drops", stats_.drops, "Only the drops");
    stats.add_flag("-a,--all", stats_.all, "Also those that are zero");
  }

  CLI::App& add_listing(const char* name, const char* help, decltype(list_qps)* list) {
    CLI::App& command = add(app_, name, help, [this, list](ipc::Connection& daemon) {
      list(daemon, filter_, json_ ? Style::kJson : details_ ? Style::kDetails : Style::kTable);
    });
    command.add_flag("--details", details_, "Print every field, one on a line");
    filter_by_owner(command);
    return command;
  }

  void add_listings() {
    add_listing("clients", "List the programs that use the daemon, and what they hold", list_clients);
    CLI::App& qp =
        add_listing("qp", "List queue pairs: owner, peer, state, PSNs, retransmits and last failure", list_qps);
    filter_by_connection(qp);
    filter_word(qp, "--state", "state", {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"},
                "Only those in this state");
    qp.add_flag("--failed", filter_.failed, "Only those that have failed at some time");
    CLI::App& cq = add_listing("cq", "List completion queues", list_cqs);
    filter_number(cq, "--cq", "N", "cq", UINT32_MAX, "Only those with this number, which is per client");
    CLI::App& cm = add_listing("cm", "List the connection manager's listeners and connections", list_cm_ids);
    filter_by_connection(cm);
    filter_number(cm, "--port", "PORT", "port", UINT16_MAX, "Only those on this local port");
    filter_word(
        cm, "--state", "state",
        {"idle", "bound", "listen", "resolving", "address_resolved", "route_resolved", "req_sent", "req_received",
         "rep_sent", "rep_received", "established", "dreq_sent", "dreq_received", "time_wait", "answered", "closed"},
        "Only those in this state");
  }

  void add_keys() {
    CLI::App& keys = add(app_, "keys", "List live memory regions and windows",
                         [this](ipc::Connection& daemon) { list_keys(daemon, filter_, json_); });
    filter_by_device_and_pid(keys);
    CLI::App& explain = add(keys, "explain", "Tell a key's state, owner, range, rights and recent history",
                            [this](ipc::Connection& daemon) { explain_key(daemon, key_, json_); });
    add_parsed(explain, "KEY", "", key_,
               bounded(ipc::parse_number, 0, UINT32_MAX, "a key; write a 32-bit number such as 0x1a2b3c4d"),
               "As in 0x1a2b3c4d")
        ->required();
  }

  void add_top() {
    CLI::App& top = add(app_, "top", "Show live rates by device, worker, client and QP",
                        [this](ipc::Connection& daemon) { show_top(daemon, filter_, top_, json_); });
    add_parsed(top, "-i,--interval", "TIME", top_.interval_ns,
               bounded(ipc::parse_nanoseconds, 10'000'000, 3'600'000'000'000, "from 10ms to 3600s"),
               "Between reports; 1s by default");
    add_parsed(top, "-n,--count", "N", top_.count, ipc::parse_number, "Stop after this many reports");
    add_parsed(top, "--rows", "N", top_.rows, ipc::parse_number,
               "How many of the busiest clients and QPs; 10 by default, 0 for all");
    filter_by_owner(top);
  }

  void add_capture() {
    CLI::App& command = add(app_, "capture", "Write a device's RoCEv2 frames as pcapng",
                            [this](ipc::Connection& daemon) { capture(daemon, capture_, json_); });
    ipc::StartCapture& request = capture_.request;
    command.add_option("DEVICE", capture_.device, "As in roced0")->required();
    command.add_option("-w,--write", capture_.path, "The file, or - for standard output")
        ->type_name("FILE")
        ->required();
    add_parsed(command, "-c,--count", "N", capture_.count, ipc::parse_number, "Stop after this many frames");
    add_parsed(command, "--duration", "TIME", capture_.duration_ns, ipc::parse_nanoseconds,
               "Stop after this long, as in 10s");
    const auto parse_size = [](std::string_view text) {
      return ipc::parse_bytes(text) == 0
                 ? 0
                 : bounded(ipc::parse_bytes, CaptureOptions::kLeastSize, UINT64_MAX, "0, or 1KiB or more")(text);
    };
    add_parsed(command, "--max-size", "SIZE", capture_.max_bytes, parse_size,
               "Stop at this size; 1GiB by default for a file, 0 for no limit");
    add_parsed(command, "-s,--snaplen", "BYTES", request.snap_length,
               bounded(ipc::parse_bytes, 1, ipc::kMostSnapLength, "from 1 to 65535"),
               "Keep only this much of each frame; 128 holds any headers");
    add_parsed(command, "-B,--buffer", "SIZE", request.buffer_bytes,
               bounded(ipc::parse_bytes, ipc::kLeastCaptureBuffer, ipc::kMostCaptureBuffer, "from 256KiB to 64MiB"),
               "What may wait for the reader before frames are dropped; 16MiB by default");
    const auto take = [&request](const std::string& way) {
      request.directions = way == "in" ? ipc::kCaptureIn : ipc::kCaptureOut;
    };
    command.add_option_function<std::string>("--direction", take, "Only frames that come in, or go out")
        ->check(CLI::IsMember({"in", "out"}));
  }

  CLI::App& app_;
  const std::string& socket_;
  bool json_ = false, details_ = false;
  uint32_t key_ = 0;
  Filter filter_;
  StatsQuery stats_;
  TopOptions top_;
  CaptureOptions capture_;
};

}  // namespace

void add_observe_commands(CLI::App& app, const std::string& socket) {
  std::make_shared<Commands>(app, socket)->add_all();
}

}  // namespace roced::tools
