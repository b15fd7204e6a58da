#include "tools/cluster/remote_command.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <filesystem>
#include <fstream>
#include <iostream>

#include "tools/cluster/sockets.h"

namespace roced::tools::cluster {
namespace {

// Its descriptors are the three standard streams, and a file of strings that each end in NUL: the folder, the command's
// words, and the environment. They may not fit in a message.
struct RunRequest {
  uint32_t words;
  mode_t umask;
};

ipc::Fd write_strings(const Words& command) {
  std::string text = std::filesystem::current_path().string() + '\0';
  for (const std::string& word : command) text += word + '\0';
  for (char** entry = environ; *entry != nullptr; entry++) text += std::string(*entry) + '\0';
  ipc::Fd file = ipc::Fd::checked(memfd_create("command", MFD_CLOEXEC), "memfd_create");
  if (write(file.get(), text.data(), text.size()) != std::ssize(text)) ipc::throw_errno("cannot pass the command on");
  return file;
}

Words read_strings(const ipc::Fd& file) {
  std::ifstream stream("/proc/self/fd/" + std::to_string(file.get()));
  Words strings;
  for (std::string text; std::getline(stream, text, '\0');) strings.push_back(text);
  return strings;
}

int host_is_down(uint32_t host, const char* how) {
  std::cerr << "roce: " + name_of(host) + how + '\n';
  return kHostDown;
}

}  // namespace

int run_on_host(uint32_t host, const Words& command) {
  // A stream that is closed cannot be sent, and the descriptors below must not take its place.
  for (int stream = 0; stream <= STDERR_FILENO; stream++) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
  Signals signals;
  const ipc::Fd connection = connect_to(exec_socket_of(host)), strings = write_strings(command);
  const RunRequest request{static_cast<uint32_t>(command.size()), umask(0)};
  const std::array fds{STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, strings.get()};
  if (!connection || !ipc::send_message(connection.get(), 0, ipc::bytes_of(request), fds))
    return host_is_down(host, " is down; `roce fault restart` starts it again");
  while (!await_input({connection.get(), signals.fd()}).front()) {
    while (const auto signal = signals.take()) ipc::send_message(connection.get(), signal->number, "");
  }
  const std::optional<ipc::Message> reply = ipc::receive_message(connection.get());
  return reply ? static_cast<int>(reply->head) : host_is_down(host, " went down");
}

Words adopt_request(const ipc::Message& request) {
  const auto body = ipc::body_as<RunRequest>(request);
  ipc::require(request.fds.size() == 4, EMFILE, "the host is out of file descriptors");
  for (int stream = 0; stream <= STDERR_FILENO; stream++) dup2(request.fds[stream].get(), stream);
  const Words strings = read_strings(request.fds.back());
  ipc::require(body.words != 0 && body.words < strings.size(), EPROTO, "the command is malformed");
  if (chdir(strings.front().c_str()) != 0) ipc::throw_errno("cannot enter " + strings.front() + " on this host");
  umask(body.umask);
  const auto variables = strings.begin() + 1 + body.words;
  clearenv();
  for (const std::string& entry : std::span(variables, strings.end())) {
    const size_t equals = entry.find('=');
    if (equals != std::string::npos) setenv(entry.substr(0, equals).c_str(), entry.c_str() + equals + 1, 1);
  }
  return {strings.begin() + 1, variables};
}

}  // namespace roced::tools::cluster
