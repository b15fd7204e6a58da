#include "tests/daemon/observe/operator.h"

#include <sys/prctl.h>

#include <fstream>

namespace roced::test {

Json ask(const Daemon& daemon, const std::string& arguments) {
  const Output output = daemon.roce(arguments + " --json");
  if (output.status != 0) FAIL("roce " << arguments << ": " << output.text);
  return Json::parse(output.text);
}

// The user may not be able to reach the program by name.
Output roce_as(uid_t user, const Daemon& daemon, const std::string& arguments) {
  return shell(fmt::format("setpriv --reuid={0} --regid={0} --clear-groups /proc/self/fd/3 --socket {1} {2} 3<{3}",
                           user, daemon.socket(), arguments, kRoce));
}

Child in_background(const std::string& command) {
  return Child([&] { return execl("/bin/bash", "bash", "-c", ("exec " + command).c_str(), nullptr) == 0; });
}

std::string contents_of(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

std::vector<std::string> lines_of(const std::string& text) {
  std::vector<std::string> lines;
  for (size_t start = 0, end = 0; (end = text.find('\n', start)) != std::string::npos; start = end + 1) {
    lines.push_back(text.substr(start, end - start));
  }
  return lines;
}

void write_over(const Link& link, int times) {
  for (int i = 0; i < times; i++) {
    if (link.a.run(IBV_WR_RDMA_WRITE, {link.local.all()}, link.remote.all()) != IBV_WC_SUCCESS) FAIL("a WRITE failed");
  }
}

ProcessName::ProcessName(const char* name) {
  prctl(PR_GET_NAME, before_.data());
  prctl(PR_SET_NAME, name);
}

ProcessName::~ProcessName() { prctl(PR_SET_NAME, before_.data()); }

}  // namespace roced::test
