#include "tools/run.h"

#include <algorithm>
#include <filesystem>
#include <iostream>

#include "ipc/check.h"
#include "ipc/support/error.h"
#include "tools/program_file.h"

namespace roced::tools {
namespace {

namespace fs = std::filesystem;

// Finds a file of ours relative to this program: where the build tree has it, or else where an installation does.
fs::path find_own(const fs::path& built, const fs::path& installed) {
  const fs::path here = own_program().parent_path();
  for (const fs::path& candidate : {here / built, here / installed}) {
    if (fs::exists(candidate)) return candidate.lexically_normal();
  }
  throw ipc::Error(
      ENOENT, "cannot find " + built.filename().string() + " near " + here.string() + "; build or install Roced again");
}

std::string value_of(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

// Commands that are started from within another find theirs there already.
bool list_has(const std::string& list, const std::string& item) {
  return (":" + list + ":").find(":" + item + ":") != std::string::npos;
}

void append(const char* variable, const std::string& item) {
  const std::string list = value_of(variable);
  if (!list_has(list, item)) setenv(variable, (list.empty() ? item : list + ":" + item).c_str(), 1);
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

void expose_heap() {
  prepend_to_list("LD_PRELOAD",
                  name_for_preloading(find_own("../lib/libroced-heap.so", ROCED_LIBDIR "/libroced-heap.so")));
  // Otherwise valgrind takes that library for an allocator, and replaces it.
  const std::string keep = "--soname-synonyms=somalloc=nouserintercepts", options = value_of("VALGRIND_OPTS");
  if (options.find(keep) == std::string::npos) setenv("VALGRIND_OPTS", (keep + " " + options).c_str(), 1);
}

}  // namespace

fs::path own_program() {
  std::error_code error;
  fs::path program = fs::read_symlink("/proc/self/exe", error);
  ipc::require(!error, ENOENT, "/proc is not mounted, and Roced needs it; run `mount -t proc proc /proc`");
  return program;
}

fs::path find_daemon() { return find_own("../daemon/roced", "roced"); }

ClientLibraries find_client_libraries() {
  return {find_own("../lib/libibverbs.so.1", ROCED_LIBDIR "/libibverbs.so.1"),
          find_own("../lib/cm/librdmacm.so.1", ROCED_LIBDIR "/librdmacm.so.1"),
          find_own("../lib/system/libroced-discovery.so", ROCED_LIBDIR "/libroced-discovery.so"),
          find_own("../lib/libroced-redirect.so", ROCED_LIBDIR "/libroced-redirect.so")};
}

void prepend_to_list(const char* variable, const std::string& item) {
  const std::string list = value_of(variable);
  if (!list_has(list, item)) setenv(variable, (list.empty() ? item : item + ":" + list).c_str(), 1);
}

void expose_devices(const std::string& socket, const std::vector<std::string>& command) {
  warn_if_unreachable(command[0]);
  const ClientLibraries libraries = find_client_libraries();
  // Only where it is needed: this path would keep any other program from the rdma-core in its DT_RUNPATH.
  if (std::ranges::any_of(command, [](const std::string& word) {
        const std::optional<fs::path> program = find_program(word);
        return program && needs_our_library(*program);
      })) {
    prepend_to_list("LD_LIBRARY_PATH", libraries.verbs.parent_path());
  }
  prepend_to_list("LD_PRELOAD", name_for_preloading(libraries.discovery));
  if (std::getenv(ipc::check::kVariable) != nullptr) expose_heap();
  // Last, so that the user's own wrappers of verbs lead to it.
  append("LD_PRELOAD", name_for_preloading(libraries.redirect));
  // Otherwise a program built with AddressSanitizer refuses to start behind a preloaded library.
  prepend_to_list("ASAN_OPTIONS", "verify_asan_link_order=0");
  setenv("ROCED_SOCKET", fs::absolute(socket).c_str(), 1);
}

}  // namespace roced::tools
