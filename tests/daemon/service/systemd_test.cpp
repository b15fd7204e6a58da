// The test stands where systemd would.
#include <poll.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>

#include "ipc/socket.h"
#include "tests/support/daemon.h"

namespace roced::test {
namespace {

class NotifySocket {
 public:
  NotifySocket() {
    const sockaddr_un address = ipc::socket_address(path());
    REQUIRE(bind(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0);
  }
  std::string path() const { return directory_ / "notify"; }

  // Empty if nothing comes in time.
  std::string next(int milliseconds = 30'000) const {
    pollfd waiting{socket_.get(), POLLIN, 0};
    std::string text(1000, '\0');
    text.resize(poll(&waiting, 1, milliseconds) == 1 ? recv(socket_.get(), text.data(), text.size(), 0) : 0);
    return text;
  }

 private:
  TemporaryDirectory directory_;
  ipc::Fd socket_{socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
};

TEST_CASE("systemd hears when the daemon is ready and when it stops") {
  const NotifySocket systemd;
  Daemon daemon("", "env NOTIFY_SOCKET=" + systemd.path() + " " + kRoced);
  CHECK(systemd.next() == "READY=1\nSTATUS=roced0 and roced1 on 1 worker, at " + daemon.socket());
  CHECK(daemon.stop(SIGTERM) == 0);
  CHECK(systemd.next() == "STOPPING=1");
}

TEST_CASE("the unit's reload command leaves a new main process, with the unit's capabilities") {
  if (geteuid() != 0) return skip("the service starts as root");
  const NotifySocket systemd;
  const TemporaryDirectory directory;
  const std::string unit = ROCED_SOURCE_DIR "/packaging/roced.service.in", socket = directory / "run/roced.sock";
  std::ofstream(directory / "roced.toml")
      << "version = 1\nuser = 'nobody'\nsocket-mode = '660'\nsocket = '" + socket + "'\n";
  REQUIRE(shell("chmod 755 " + directory / "").status == 0);
  REQUIRE(chmod(systemd.path().c_str(), 0666) == 0);
  REQUIRE(shell("chmod 755 $(dirname " + systemd.path() + ")").status == 0);
  // The last capability is only for a build in a private folder.
  const auto command = [&](const std::string& key) {
    return "env -u ROCED_SOCKET setpriv --no-new-privs --bounding-set=-all$(sed -n '/^CapabilityB/{s/.*=/ /; s/ "
           "CAP_/,+/gp}' " +
           unit + " | tr A-Z a-z),+dac_read_search $(sed -n 's|@bindir@|" ROCED_BUILD_DIR "/daemon|; s|@config@|" +
           directory / "roced.toml" + "|; s/^" + key + "=//p' " + unit + ") >>" + directory / "log" + " 2>&1";
  };
  Child first([&] {
    return shell("INVOCATION_ID=1 WATCHDOG_USEC=200000 NOTIFY_SOCKET=" + systemd.path() + " " + command("ExecStart"))
               .status == 0;
  });
  REQUIRE_THAT(systemd.next(), Catch::StartsWith("READY=1"));
  CHECK(shell("INVOCATION_ID=2 " + command("ExecReload")).status != 0);
  CHECK_THAT(shell("cat " + directory / "log").text, Catch::Contains("use `systemctl reload`"));

  REQUIRE(shell("INVOCATION_ID=1 " + command("ExecReload")).status == 0);
  CHECK(first.succeeded());
  std::string message;
  while (!(message = systemd.next()).starts_with("MAINPID=")) REQUIRE(!message.empty());
  const pid_t next = std::stoi(message.substr(message.find('=') + 1));
  CHECK_THAT(shell("cat /proc/" + std::to_string(next) + "/status").text,
             Catch::Contains("Uid:\t65534") && Catch::Contains("CapEff:\t0000000000000000"));
  CHECK(eventually([&] { return systemd.next() == "WATCHDOG=1"; }));
  kill(next, SIGTERM);
  CHECK(eventually([&] { return systemd.next() == "STOPPING=1"; }));
  CHECK(eventually([&] { return access(socket.c_str(), F_OK) != 0; }));
}

TEST_CASE("the watchdog is fed only while every worker answers") {
  const std::optional<std::string> cores = need_two_cores();
  if (!cores) return;
  auto systemd = std::make_unique<NotifySocket>();
  const Daemon daemon(*cores, "env WATCHDOG_USEC=200000 NOTIFY_SOCKET=" + systemd->path() + " " + kRoced);
  CHECK_THAT(systemd->next(), Catch::StartsWith("READY=1"));
  CHECK(systemd->next() == "WATCHDOG=1");

  // A debugger can stop one thread and leave the others running.
  const pid_t worker =
      std::stoi(shell("grep -lx worker1 /proc/" + std::to_string(daemon.pid()) + "/task/*/comm | cut -d / -f 5").text);
  if (ptrace(PTRACE_SEIZE, worker, 0, 0) != 0) return skip("stopping a thread needs ptrace");
  ptrace(PTRACE_INTERRUPT, worker, 0, 0);
  waitpid(worker, nullptr, __WALL);
  while (!systemd->next(0).empty()) {
  }
  systemd->next(300);  // one may have been on its way
  CHECK(systemd->next(300).empty());
  ptrace(PTRACE_DETACH, worker, 0, 0);
  CHECK(systemd->next() == "WATCHDOG=1");
  systemd.reset();
}

}  // namespace
}  // namespace roced::test
