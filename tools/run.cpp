#include "tools/run.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <iostream>
#include <thread>

#include "ipc/connection.h"
#include "tools/program_file.h"

namespace roced::tools {
namespace {

namespace fs = std::filesystem;

// Finds a file of ours relative to this program: where the build tree has it, or else where an installation does.
fs::path find_own(const fs::path& built, const fs::path& installed) {
  const fs::path here = fs::read_symlink("/proc/self/exe").parent_path();
  for (const fs::path& candidate : {here / built, here / installed}) {
    if (fs::exists(candidate)) return candidate.lexically_normal();
  }
  throw ipc::Error(
      ENOENT, "cannot find " + built.filename().string() + " near " + here.string() + "; build or install Roced again");
}

int execute(std::vector<std::string> command) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  execvp(arguments[0], arguments.data());
  const int error = errno;
  std::cerr << "roce: cannot run " << command[0] << ": " << std::generic_category().message(error) << '\n';
  return error == ENOENT ? 127 : 126;
}

// Adds to the front of a list that colons divide.
void prepend(const char* variable, std::string value) {
  if (const char* rest = std::getenv(variable); rest != nullptr && *rest != '\0') value.append(":").append(rest);
  setenv(variable, value.c_str(), 1);
}

void append(const char* variable, std::string value) {
  if (const char* rest = std::getenv(variable); rest != nullptr && *rest != '\0') value = rest + (":" + value);
  setenv(variable, value.c_str(), 1);
}

// A space would divide LD_PRELOAD, and a bare name is looked for in LD_LIBRARY_PATH.
std::string name_for_preloading(const fs::path& library) {
  if (library.native().find(' ') == std::string::npos) return library;
  append("LD_LIBRARY_PATH", library.parent_path());
  return library.filename();
}

// It is still run, since it may start others that can be reached.
void warn_if_unreachable(const std::string& name) {
  const std::optional<fs::path> program = find_program(name);
  if (const std::optional<std::string> reason = program ? why_unreachable(*program) : std::nullopt) {
    std::cerr << "roce: " << name << " " << *reason << ", so it will not see Roced's devices\n";
  }
}

void expose_devices(const std::string& socket, const std::vector<std::string>& command) {
  warn_if_unreachable(command[0]);
  const ClientLibraries libraries = find_client_libraries();
  // Only where it is needed: this path would keep any other program from the rdma-core in its DT_RUNPATH.
  if (std::ranges::any_of(command, [](const std::string& word) {
        const std::optional<fs::path> program = find_program(word);
        return program && needs_our_library(*program);
      })) {
    prepend("LD_LIBRARY_PATH", libraries.verbs.parent_path());
  }
  prepend("LD_PRELOAD", name_for_preloading(libraries.discovery));
  // Last, so that the user's own wrappers of verbs lead to it.
  append("LD_PRELOAD", name_for_preloading(libraries.redirect));
  // Otherwise a program built with AddressSanitizer refuses to start behind a preloaded library.
  prepend("ASAN_OPTIONS", "verify_asan_link_order=0");
  setenv("ROCED_SOCKET", fs::absolute(socket).c_str(), 1);
}

// Runs `prepare`, then the command, in a child that gets SIGTERM if this process dies.
template <class Prepare>
pid_t spawn(const std::vector<std::string>& command, Prepare prepare) {
  const pid_t parent = getpid(), child = fork();
  if (child < 0) ipc::throw_errno("fork");
  if (child != 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (getppid() != parent) std::_Exit(1);
  prepare();
  std::_Exit(execute(command));
}

// A default daemon on a socket in a temporary directory.
class PrivateDaemon {
 public:
  PrivateDaemon() {
    const std::string program = find_own("../daemon/roced", "roced");
    const fs::path temporary = fs::temp_directory_path();
    // A socket's path is limited to 107 bytes.
    directory_ = (temporary.native().size() < 80 ? temporary : "/tmp") / "roced-XXXXXX";
    if (mkdtemp(directory_.data()) == nullptr) ipc::throw_errno("cannot make " + directory_);
    // In a session of its own, so that Ctrl-C reaches the command while its device still works.
    pid_ = spawn({program, "--socket", socket(), "--log-level", "warn"}, setsid);
  }
  PrivateDaemon(const PrivateDaemon&) = delete;
  PrivateDaemon& operator=(const PrivateDaemon&) = delete;
  ~PrivateDaemon() {
    if (pid_ > 0 && kill(pid_, SIGTERM) == 0) waitpid(pid_, nullptr, 0);
    std::error_code ignored;
    fs::remove_all(directory_, ignored);
  }

  std::string socket() const { return directory_ + "/roced.sock"; }

  // It listens before it has loaded DPDK's drivers, which on a slow machine outlasts a greeting's patience.
  void await_ready() {
    for (int patience = 6;; std::this_thread::sleep_for(std::chrono::milliseconds(2))) {
      try {
        const ipc::Connection greeting(socket());
        return;
      } catch (const ipc::Error& error) {
        const bool slow = error.code() == ETIMEDOUT && --patience > 0;
        if (!slow && error.code() != ENODEV && error.code() != ipc::kDaemonGone) throw;
      }
      if (waitpid(pid_, nullptr, WNOHANG) == 0) continue;
      pid_ = 0;
      throw ipc::Error(ENODEV, "the private daemon did not start");
    }
  }

 private:
  std::string directory_;
  pid_t pid_ = 0;
};

// Passes on the signals that were sent to this process alone; the terminal's reach the child by themselves.
int await_exit(pid_t child, const sigset_t& signals) {
  for (;;) {
    int status = 0;
    if (waitpid(child, &status, WNOHANG) == child)
      return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    siginfo_t info{};
    if (sigwaitinfo(&signals, &info) > 0 && info.si_signo != SIGCHLD && info.si_code != SI_KERNEL) {
      kill(child, info.si_signo);
    }
  }
}

}  // namespace

ClientLibraries find_client_libraries() {
  return {find_own("../lib/libibverbs.so.1", ROCED_LIBDIR "/libibverbs.so.1"),
          find_own("../lib/cm/librdmacm.so.1", ROCED_LIBDIR "/librdmacm.so.1"),
          find_own("../lib/system/libroced-discovery.so", ROCED_LIBDIR "/libroced-discovery.so"),
          find_own("../lib/libroced-redirect.so", ROCED_LIBDIR "/libroced-redirect.so")};
}

int run(const std::string& socket, const std::vector<std::string>& command) {
  { const ipc::Connection greeting(socket); }
  expose_devices(socket, command);
  return execute(command);
}

int run_private(const std::vector<std::string>& command) {
  sigset_t signals, original;
  sigemptyset(&signals);
  for (const int signal : {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2}) sigaddset(&signals, signal);
  std::signal(SIGCHLD, SIG_DFL);  // if it was ignored, there would be no status to wait for
  sigprocmask(SIG_BLOCK, &signals, &original);

  PrivateDaemon daemon;
  daemon.await_ready();
  // The terminal's signals have had no command to reach yet.
  sigset_t pending;
  sigpending(&pending);
  for (const int signal : {SIGINT, SIGQUIT, SIGHUP, SIGTERM}) {
    if (sigismember(&pending, signal) == 1) return 128 + signal;
  }
  expose_devices(daemon.socket(), command);
  return await_exit(spawn(command, [&] { sigprocmask(SIG_SETMASK, &original, nullptr); }), signals);
}

}  // namespace roced::tools
