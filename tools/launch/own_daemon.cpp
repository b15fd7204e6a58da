#include "tools/launch/own_daemon.h"

#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <iostream>
#include <nlohmann/json.hpp>

#include "ipc/report_messages.h"
#include "tools/observe/capture.h"

namespace roced::tools {
namespace {

// Nothing at the end of the pipe.
std::string read_line(const ipc::Fd& pipe) {
  std::string line;
  for (char byte = 0; read(pipe.get(), &byte, 1) == 1 && byte != '\n';) line += byte;
  return line;
}

// An empty descriptor if nothing listens yet.
ipc::Fd send_greeting(const std::string& path) {
  ipc::Fd connection = ipc::Fd::checked(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket");
  const sockaddr_un address = ipc::socket_address(path);
  if (connect(connection.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    if (errno != ENOENT && errno != ECONNREFUSED) ipc::throw_errno("cannot connect to the daemon at " + path);
    return {};
  }
  const ipc::Hello hello{{}, ipc::kProtocolVersion};
  ipc::send_message(connection.get(), static_cast<uint32_t>(ipc::Hello::kType), ipc::bytes_of(hello));
  return connection;
}

// As in out-node1.pcapng, for out.pcapng.
std::string tagged_path(std::filesystem::path path, const std::string& tag) {
  return tag.empty() ? path : path.replace_filename(path.stem().string() + "-" + tag + path.extension().string());
}

}  // namespace

OwnDaemon::OwnDaemon(std::string host, std::string socket, ipc::Fd log, FailureSummary& failures)
    : host_(std::move(host)),
      socket_(std::move(socket)),
      log_(host_.empty() ? "" : host_ + ": ", std::move(log), failures) {}

// It listens before it opens its ports, which can take longer than a Connection waits. It limits that time itself.
bool OwnDaemon::await_ready(bool heed_signals) {
  ipc::Fd greeting;
  while (log_.fd() >= 0) {
    if (heed_signals && Signals::stop_is_pending()) return false;
    if (!greeting) greeting = send_greeting(socket_);
    if (await_input({greeting.get(), log_.fd()}, greeting ? 20 : 2).front()) {
      if (ipc::receive_message(greeting.get())) return true;
      greeting = {};
    }
    log_.relay(0);
  }
  throw ipc::Error(ENODEV, host_.empty() ? "the private daemon did not start" : host_ + " did not start");
}

void OwnDaemon::prepare(const LaunchOptions& options, uint32_t ordinal, const std::string& tag) {
  const ipc::Welcome welcome = ipc::Connection(socket_).welcome();
  for (uint32_t device = 0; device < welcome.device_count; device++) {
    // With one seed, two devices would lose the same frames of their streams.
    ipc::Faults faults = options.faults.faults;
    faults.seed += ordinal * ipc::kMaxDevices + device;
    if (faults.any()) ipc::Connection(socket_).call(ipc::SetFaults{{}, device, faults});
    if (options.capture.empty()) continue;
    const std::string name = welcome.devices[device].name.data();
    start_capture(name, tagged_path(tagged_path(options.capture, ordinal == 0 ? "" : tag), device == 0 ? "" : name));
  }
}

// The capture's first line says that it has begun, or why it cannot.
void OwnDaemon::start_capture(const std::string& device, const std::string& path) {
  Pipe messages;
  const pid_t pid = spawn([&] {
    setsid();
    dup2(messages.writer.get(), STDERR_FILENO);
    ipc::Connection daemon(socket_);
    capture(daemon, {.device = device, .path = path, .max_bytes = std::nullopt}, false);
    return 0;
  });
  messages.writer = {};
  captures_.push_back({pid, std::move(messages.reader)});
  const std::string first = read_line(captures_.back().messages);
  if (!first.starts_with("capturing")) throw ipc::Error(EIO, "--capture: " + first.substr(first.find(' ') + 1));
}

void OwnDaemon::end_captures() {
  for (const Capture& capture : std::exchange(captures_, {})) {
    terminate_child(capture.pid);
    for (std::string line; !(line = read_line(capture.messages)).empty();) {
      if (!line.ends_with(" 0 dropped")) std::cerr << (host_.empty() ? "" : host_ + ": ") + line + '\n';
    }
    waitpid(capture.pid, nullptr, 0);
  }
}

void report_daemon_death(int log, int wait_status) {
  if (WIFSIGNALED(wait_status) && WTERMSIG(wait_status) != SIGTERM)
    dprintf(log, "roce: the daemon was ended by a signal: %s\n", strsignal(WTERMSIG(wait_status)));
}

uint64_t frames_received(const std::string& socket) {
  const nlohmann::json stats = nlohmann::json::parse(ipc::Connection(socket).call(ipc::Stats{}));
  uint64_t frames = 0;
  for (const nlohmann::json& device : stats.at("devices")) frames += device.at("frames_received").get<uint64_t>();
  return frames;
}

int judge_traffic(int status, uint64_t frames) {
  if (frames != 0) return status;
  std::cerr << "roce: no frame crossed a device (--require-traffic). If the program can also use TCP or shared "
               "memory, see what `--verbose` sets to prevent that.\n";
  return status != 0 ? status : 1;
}

}  // namespace roced::tools
