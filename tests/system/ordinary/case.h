// What ordinary programs do round their verbs calls, and what a NIC with a kernel driver gives them. The cases use
// only public verbs, so they run on any device. Each runs in a process of its own, which frees what it made.
// Soft-RoCE fails three sorts: it tears the words of a WRITE that starts at an odd address, refuses to post after a
// setuid, and does not report a SEND's bad local key as a protection error.
#pragma once

#include <cerrno>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace roced::ordinary {

// The memory that a case is run on. These are bits, so that a case can name several.
enum Kind : unsigned {
  kOneThread = 1,     // private pages
  kThreaded = 2,      // the same, and there is a second thread from the start
  kThreadAfter = 4,   // the same, but the thread starts after a registration
  kForkAfter = 8,     // the same, with a fork after each registration
  kMalloc = 16,       // 1,000 bytes of heap
  kMemfd = 32,        // shared, with its descriptor open
  kShmFile = 64,      // a file in /dev/shm, with its descriptor closed
  kSharedAnon = 128,  // MAP_SHARED | MAP_ANONYMOUS
};
constexpr unsigned kPrivatePages = kOneThread | kThreaded | kThreadAfter | kForkAfter, kFiles = kMemfd | kShmFile;
constexpr unsigned kShared = kFiles | kSharedAnon, kPages = kPrivatePages | kShared, kAny = kPages | kMalloc;

struct Run {
  Kind kind;
  std::string variant;
};

struct Case {
  std::string name;
  unsigned kinds;
  std::vector<std::string> variants = {""};
};

bool add_case(Case description, void (*body)(const Run&));

struct Settings {
  std::string device;
  int gid_index = 0;
  uint64_t seed = 0;
};
const Settings& settings();

// The file that kShmFile maps, which is removed when the case has ended.
std::string shm_path();

// Fails the case, and gives false.
bool complain(const char* file, int line, const char* what);
// Ends the process, with a status that says whether anything has complained.
[[noreturn]] void finish();
[[noreturn]] void skip(const std::string& reason);
// What the case is doing, for the next complaint of this thread.
void note(std::string text);

// Waits for a child, and gives whether it exited with 0.
bool succeeds(int pid);
// Runs `body` in a forked child, and gives whether nothing complained there.
bool holds_in_child(const std::function<void()>& body);

}  // namespace roced::ordinary

// Both fail the case. NEED ends it there. WANT goes on, so that one fault does not hide the next.
#define WANT(...) (errno = 0, (__VA_ARGS__) || roced::ordinary::complain(__FILE__, __LINE__, #__VA_ARGS__))
#define NEED(...) \
  (errno = 0, (__VA_ARGS__) ? void() : (complain(__FILE__, __LINE__, #__VA_ARGS__), roced::ordinary::finish()))

// CASE(name, kinds[, variants]) { ... } runs once for each kind and variant, which it finds in `run`.
#define CASE(...) CASE_NUMBERED(__COUNTER__, __VA_ARGS__)
#define CASE_NUMBERED(number, ...) CASE_DEFINED(number, __VA_ARGS__)
#define CASE_DEFINED(number, ...)                                     \
  void case_##number(const Run& run);                                 \
  const bool added_##number = add_case({__VA_ARGS__}, case_##number); \
  void case_##number([[maybe_unused]] const Run& run)
