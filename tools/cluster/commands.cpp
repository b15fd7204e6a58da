#include "tools/cluster/commands.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "tools/cluster/remote_command.h"
#include "tools/cluster/sockets.h"

namespace roced::tools::cluster {
namespace {

void ask_supervisor(Request request, std::string_view body) {
  const ipc::Fd supervisor = connect_to(kSupervisorSocket);
  std::optional<ipc::Message> reply;
  if (supervisor && ipc::send_message(supervisor.get(), static_cast<uint32_t>(request), body))
    reply = ipc::receive_message(supervisor.get());
  ipc::require(reply.has_value(), EHOSTDOWN, "the cluster does not answer");
  if (reply->head != 0) throw ipc::Error(static_cast<int>(reply->head), reply->body);
}

// One group alone is set against all the other hosts.
Sides sides_for(const Words& groups) {
  const uint32_t hosts = count_hosts();
  Sides sides{};
  uint8_t side = 0;
  for (const std::string& group : groups) {
    side++;
    std::istringstream names(group);
    for (std::string name; std::getline(names, name, ',');) {
      if (std::exchange(sides[find_host(name)], side) != 0) throw std::invalid_argument(name + " is named twice");
    }
  }
  if (side == 1) std::replace(sides.begin(), sides.begin() + hosts, 0, 2);
  const auto has_side = [&](uint8_t number) { return std::ranges::count(sides, number) != 0; };
  if (!has_side(1) || !has_side(2)) throw std::invalid_argument("a partition needs a host on each side");
  return sides;
}

bool is_shell_text(const std::string& word) { return word.find_first_of(" \t\n\"'\\$`;&|<>()=") != std::string::npos; }

}  // namespace

void add_shape_options(CLI::App& command, Shape& shape) {
  command.add_option("-n,--hosts", shape.hosts, "How many hosts, from node0 on")
      ->check(CLI::Range(1U, kMaxHosts).description(""))
      ->type_name("N")
      ->default_str(shape.hosts != 0 ? std::to_string(shape.hosts) : "");
  command.add_option("--rails", shape.rails, "How many devices each host has, each on a switch of its own")
      ->check(CLI::Range(1U, kMaxRails).description(""))
      ->type_name("N")
      ->capture_default_str();
  command.add_flag("--ipv6", shape.ipv6, "Give the hosts IPv6 addresses too");
}

CLI::App* add_cluster_command(CLI::App& app, Shape& shape, LaunchOptions& options) {
  CLI::App* cluster = app.add_subcommand("cluster", "Run a command among several hosts: roce cluster -n 3 -- CMD");
  add_shape_options(*cluster, shape);
  add_launch_options(*cluster, options);
  // This is here for --help.
  CLI::App* exec = cluster->add_subcommand("exec", "Inside a cluster, run a command on a host: exec NODE CMD...");
  exec->footer("")->add_flag("--shell")->description("Join the words and give them to a shell, as ssh does");
  return cluster;
}

int exec_on_host(const Words& words) {
  bool shell = false;
  auto word = words.begin();
  // Launchers pass ssh's flags. Only -n means anything here.
  for (; word != words.end() && word->starts_with('-'); ++word) {
    if (*word == "--shell") shell = true;
    if (*word == "-n") dup2(ipc::Fd(open("/dev/null", O_RDONLY | O_CLOEXEC)).get(), STDIN_FILENO);
    const bool takes_value = word->size() == 2 && std::string_view("FiloOp").find(word->back()) != std::string::npos;
    if (takes_value && word + 1 != words.end()) ++word;
  }
  const auto usage = [] {
    return std::invalid_argument("name a host and a command: roce cluster exec node1 hostname");
  };
  if (word == words.end()) throw usage();
  const uint32_t host = find_host(word->substr(word->find('@') + 1));
  const bool exact = ++word != words.end() && *word == "--";
  const Words command(exact ? word + 1 : word, words.end());
  if (command.empty()) throw usage();
  if (!shell && (exact || !is_shell_text(command.front()))) return run_on_host(host, command);
  return run_on_host(host, {"/bin/sh", "-c", fmt::format("{}", fmt::join(command, " "))});
}

void add_cluster_faults(CLI::App& fault) {
  const auto groups = std::make_shared<Words>();
  CLI::App* partition = fault.add_subcommand("partition", "In a cluster, cut groups of hosts off from each other");
  partition->add_option("GROUP", *groups, "As in node0,node1; one group alone is cut off from all the rest")
      ->required();
  partition->callback([groups] { ask_supervisor(Request::kPartition, ipc::bytes_of(sides_for(*groups))); });

  fault.add_subcommand("heal", "End the partition")->callback([] {
    count_hosts();
    ask_supervisor(Request::kPartition, ipc::bytes_of(Sides{}));
  });

  const auto change = std::make_shared<std::pair<uint32_t, std::string>>();
  CLI::App* rail = fault.add_subcommand("rail", "In a cluster, cut a switch silently, take its links down, or mend it");
  rail->add_option("RAIL", change->first, "From 0")->required();
  rail->add_option("STATE", change->second)->required()->check(CLI::IsMember({"cut", "down", "up"}));
  rail->callback([change] {
    count_hosts();
    const RailState state = change->second == "up"    ? RailState::kUp
                            : change->second == "cut" ? RailState::kCut
                                                      : RailState::kDown;
    ask_supervisor(Request::kSetRail, ipc::bytes_of(RailChange{change->first, state}));
  });

  const auto add_for_host = [&](Request request, const char* name, const char* help) {
    const auto host = std::make_shared<std::string>();
    CLI::App* command = fault.add_subcommand(name, help);
    command->add_option("NODE", *host, "As in node1")->required();
    command->callback([request, host] { ask_supervisor(request, ipc::bytes_of(find_host(*host))); });
  };
  add_for_host(Request::kCrash, "crash", "In a cluster, end all of a host's processes, with no word to its peers");
  add_for_host(Request::kRestart, "restart", "Start a host afresh, after crashing it if it is up");
}

}  // namespace roced::tools::cluster
