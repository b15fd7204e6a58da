// Runs whole programs, as a server and its client.
#pragma once

#include <sched.h>

#include <filesystem>
#include <fstream>

#include "tests/support/daemon.h"

namespace roced::test {

constexpr uint64_t kMtu = 4096;
const std::string kUnderRoce = kRoce + " run -- ";
const std::string kUcx = "env UCX_TLS=rc_verbs,ud_verbs ";

// A daemon for programs, which get a network namespace for their TCP ports where that is allowed.
struct ProgramsFixture {
  ProgramsFixture() {
    [[maybe_unused]] static const bool isolated = unshare(CLONE_NEWNET) == 0 && shell("ip link set lo up").status == 0;
  }

  static bool installed(const std::string& program) {
    if (shell("command -v " + program).status == 0) return true;
    skip(program + " is not installed");
    return false;
  }

  uint64_t frames() const { return daemon().count("/workers/0/frames_received"); }
  static const Daemon& daemon() { return Daemon::with_one_worker(); }

  std::string succeed(const std::string& command) const {
    daemon().use();
    const Output output = shell(command);
    INFO(command << "\n" << output.text);
    REQUIRE(output.status == 0);
    return output.text;
  }

  // Gives the output of both. The client starts once something listens or joins a group. If that was not yet its
  // server, and it got no further than a refused request, it is run again.
  std::string run_pair(const std::string& server, const std::string& client, bool server_ends = true) const {
    daemon().use();
    const TemporaryDirectory directory;
    const std::string status = directory / "status";
    std::ofstream(directory / "server") << "exec " << kUnderRoce << server;
    succeed("cd " + directory / "" +
            "; (timeout 100 sh server & echo $! >pid; wait $!; echo $? >ended; mv ended status) "
            ">log 2>&1 &");
    eventually([&] {
      const std::string waiting = "(" + kRoce + " cm; ss -Hlt) | grep -i -e listen -e ' 239[.]'";
      return !shell(waiting).text.empty() || std::filesystem::exists(status);
    });
    Output asked{};
    eventually([&] {
      const uint64_t before = frames();
      asked = shell(kUnderRoce + client);
      return frames() > before + 2 || std::filesystem::exists(status);  // fio exits with 0 even when it is refused
    });
    const auto ended = [&] { return std::filesystem::exists(status); };
    if (asked.status != 0 || !server_ends || !eventually(ended)) shell("kill $(cat " + directory / "pid" + ")");
    eventually(ended);
    std::string text = asked.text + shell("cat " + directory / "log").text;
    INFO(server << "\n" << client << "\n" << text);
    REQUIRE(asked.status == 0);
    if (server_ends) REQUIRE(shell("cat " + status).text == "0\n");
    return text;
  }
};

struct Program {
  std::string server, client, says;
  uint64_t least_frames;
};

}  // namespace roced::test
