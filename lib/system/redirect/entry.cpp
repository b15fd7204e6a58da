#include "lib/system/redirect/entry.h"

#include <unistd.h>

#include <cerrno>

namespace roced::redirect {
namespace {

using lib::find_loaded;
using lib::Maker;

// Our libraries lie beside this one.
void* open_sibling(const char* stem, const char* suffix) {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(open_sibling), &self);
  const char* slash = std::strrchr(self.dli_fname, '/');
  std::array<char, PATH_MAX> path{};
  std::snprintf(path.data(), path.size(), "%.*s%s%s",
                slash != nullptr ? static_cast<int>(slash + 1 - self.dli_fname) : 0, self.dli_fname, stem, suffix);
  return dlopen(path.data(), RTLD_NOW);
}

void* load(const lib::Library& library) {
  if (void* linked = find_loaded(library, Maker::kRoced)) return linked;
  // Ours depends on the system's library under an alias. An empty stub of that name keeps a second rdma-core out.
  void* own = find_loaded(library, Maker::kRdmaCore);
  if (own != nullptr) open_sibling(library.stem, "-stub.so");
  if (void* ours = open_sibling(library.stem, ".so.1")) return ours;
  dprintf(STDERR_FILENO, "roced: this program cannot see Roced's devices: %s\n", dlerror());
  if (own == nullptr) _exit(127);
  return own;
}

// A program may give up its privileges, or change its root, before its first verb.
[[gnu::constructor]] void load_for_linked_program() {
  const int before = errno;
  for (const lib::Library* library : {&lib::kVerbsLibrary, &lib::kCmLibrary}) {
    if (find_loaded(*library, Maker::kRdmaCore) != nullptr) serving_library(*library);
  }
  errno = before;
}

}  // namespace

const Entry* find_entry(const char* name) {
  if (std::strncmp(name + (name[0] == '_' ? 1 : 0), "ibv_", 4) != 0 && std::strncmp(name, "rdma_", 5) != 0 &&
      std::strcmp(name, "rsocket") != 0) {
    return nullptr;
  }
  for (const Entry* entry : entries()) {
    if (std::strcmp(entry->name, name) == 0) return entry;
  }
  return nullptr;
}

// Threads that race here all get the same handle.
void* serving_library(const lib::Library& library) {
  static std::atomic<void*> verbs = nullptr, cm = nullptr;
  std::atomic<void*>& handle = &library == &lib::kVerbsLibrary ? verbs : cm;
  if (handle == nullptr) handle = load(library);
  return handle;
}

Function resolve(Entry& entry) {
  const int before = errno;
  void* symbol = lib::plain_symbol(serving_library(*entry.library), entry.name);
  if (symbol == nullptr) {
    dprintf(STDERR_FILENO, "roced: the %s that this program has loaded has no %s\n", entry.library->stem, entry.name);
    _exit(127);
  }
  errno = before;
  return entry.target = reinterpret_cast<Function>(symbol);
}

}  // namespace roced::redirect
