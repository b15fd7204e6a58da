// Runs the cases of this folder as each kind of user, on each kind of daemon.
#include <unistd.h>

#include <csignal>

#include "tests/support/daemon.h"

namespace roced::test {
namespace {

const std::string kAsNobody = "setpriv --reuid=65534 --regid=65534 --clear-groups --pdeathsig KILL ";

// A copy of the programs that any user may run, wherever the build is.
const TemporaryDirectory& staged_build() {
  static const TemporaryDirectory directory;
  static const Output copied =
      shell("cd " ROCED_BUILD_DIR
            " && cp -P --parents tools/roce daemon/roced lib/*.so lib/*.so.1 lib/*/*.so "
            "lib/*/*.so.1 tests/system/ordinary/ordinary-programs tests/system/ordinary/ordinary-programs-?san " +
            directory / " && chmod -R a+rX " + directory / "");
  REQUIRE(copied.status == 0);
  return directory;
}

struct Setting {
  bool as_root, on_service;
  int workers;
};

// The first two make each choice both ways.
const std::vector<Setting> kSettings{{true, false, 1}, {false, true, 4},  {false, false, 1}, {true, true, 1},
                                     {true, false, 4}, {false, false, 4}, {true, true, 4},   {false, true, 1}};
const std::span kSomeSettings = std::span(kSettings).first(2), kOtherSettings = std::span(kSettings).subspan(2);

struct Tool {
  std::string name, before, suffix;
  std::string filters;  // they leave out what cannot run there, with any device
};

// A sanitizer has an allocator of its own, and ignores mlock. TSan lets no thread start after a threaded program forks.
const std::string kNeedsLibcAllocator = " -'large allocation' -'heap that' -\"thread's heap\" -'realloc in place'";
const Tool kNone{"no tool", "", "", ""}, kAsan{"ASan", "", "-asan", kNeedsLibcAllocator + " -'kept: lo'"};
const Tool kTsan{"TSan", "env TSAN_OPTIONS=atexit_sleep_ms=0 ", "-tsan",
                 kAsan.filters + " -'registered (threaded)' -'registered (thread after)'"};
// It has an allocator too, lacks some system calls and flags, and runs one thread at a time, slowly.
const Tool kValgrind{
    "valgrind", "valgrind -q --error-exitcode=99 ", "",
    kNeedsLibcAllocator + " -'kept: lf' -userfaultfd -DONTUNMAP -'call that fails' -torn -'lands last' -model -GiB"};
// A stop would be the debugger's to end.
const Tool kGdb{
    "gdb", "env ROCED_TEST_TOOL='gdb -q -batch -return-child-result -ex \"handle SIGUSR1 nostop\" -ex run --args' ", "",
    " -'stopped at random'"};

void check_cases(const Setting& setting, const Tool& tool, const std::string& filters, const std::string& faults = "") {
  const bool is_root = geteuid() == 0;
  if (!is_root && (setting.as_root || setting.on_service)) return skip("acting as another user needs root");
  const std::string workers = "--workers " + std::to_string(setting.workers);
  std::optional<Daemon> service;
  if (setting.on_service) service.emplace("--user 4001 " + workers);
  const Output output = shell((is_root && !setting.as_root ? kAsNobody : "") + staged_build() / "tools/roce run " +
                              (service ? "" : "--private " + workers) + faults + " -- " + tool.before +
                              staged_build() / "tests/system/ordinary/ordinary-programs" + tool.suffix + " roced0 0 " +
                              filters + tool.filters);
  const size_t verdict = output.text.rfind('\n', output.text.rfind(" cases hold")) + 1;
  std::printf("%s for %s on %s with %s and %s\n",
              output.text.substr(verdict, output.text.find('\n', verdict) - verdict).c_str(),
              setting.as_root ? "root" : "an ordinary user", service ? "the service" : "a private daemon",
              workers.c_str(), tool.name.c_str());
  INFO(output.text);
  CHECK(output.status == 0);
  if (output.text.find("SKIPPED") != std::string::npos) skip(output.text);
  if (service) CHECK(service->stop(SIGTERM) == 0);
}

TEST_CASE("a program cannot tell that its memory is registered") {
  for (const Setting& setting : kSomeSettings) check_cases(setting, kNone, "-model");
}

TEST_CASE("random changes to an address space leave every byte as a NIC would") {
  for (const Setting& setting : kSomeSettings) check_cases(setting, kNone, "model");
}

TEST_CASE("READs keep their order when frames are lost, repeated or overtaken") {
  for (const std::string faults : {" --drop 5%", " --reorder 5%", " --drop 2% --duplicate 5% --reorder 5%"})
    check_cases({false, false, 1}, kNone, "'only grows'", faults);
}

TEST_CASE("a program's memory works under sanitizers, valgrind and gdb") {
  const Setting setting{false, false, 1};
  for (const Tool& tool : {kAsan, kTsan}) check_cases(setting, tool, "'(threaded)' -model -torn");
  check_cases(setting, kTsan, "'one thread polls'");
  for (const Tool& tool : {kValgrind, kGdb}) {
    for (const std::string filters : {"unseen", "'a flag follows' SEND", "\"thread's stack\""})
      check_cases(setting, tool, filters + " '(threaded)'");
  }
}

TEST_CASE("every case holds in the other settings too", "[.][thorough]") {
  for (const Setting& setting : kOtherSettings) check_cases(setting, kNone, "");
}

TEST_CASE("every case that can run under a tool holds there", "[.][thorough]") {
  size_t turn = 0;
  for (const Tool& tool : {kAsan, kTsan, kValgrind, kGdb}) {
    for (const std::string kind : {"'(one thread)'", "'(threaded)'", "'(malloc)'", "'(memfd)'"})
      check_cases(kSettings[turn++ % kSettings.size()], tool, kind);
    turn++;
  }
}

}  // namespace
}  // namespace roced::test
