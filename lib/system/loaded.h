// Finds the copies of libibverbs and librdmacm that a process has loaded. Preloaded code uses it, so it needs only
// libc.
#pragma once

#include <dlfcn.h>
#include <link.h>

#include <array>
#include <climits>
#include <cstdio>
#include <cstring>

// The loader's own dlsym, past the one in libroced-redirect.so, which would answer with our functions. Null where that
// library is not preloaded.
extern "C" __attribute__((weak, visibility("default"))) void* roced_plain_dlsym(void* handle, const char* name);

namespace roced::lib {

struct Library {
  const char* stem;   // how its file's name starts; a Python wheel adds a hash to that
  const char* probe;  // a function that every version has
  const char* mark;   // a symbol that only ours has
};

inline constexpr Library kVerbsLibrary{"libibverbs", "ibv_open_device", "roced_verbs_mark"};
inline constexpr Library kCmLibrary{"librdmacm", "rdma_create_id", "roced_cm_mark"};

// Null if there is none. It leaves nothing for dlerror.
inline void* plain_symbol(void* library, const char* name) {
  void* symbol = roced_plain_dlsym != nullptr ? roced_plain_dlsym(library, name) : dlsym(library, name);
  if (symbol == nullptr) dlerror();
  return symbol;
}

enum class Maker { kRoced, kRdmaCore };

// The handle of the first such library to have been loaded, or null. It then stays loaded.
inline void* find_loaded(const Library& library, Maker maker) {
  struct Search {
    const char* stem;
    int skip;
    std::array<char, PATH_MAX> path;
  };
  // dlopen must wait until the walk is over, since the loader takes its locks in the other order.
  const auto visit = [](dl_phdr_info* object, size_t /*size*/, void* data) {
    Search& search = *static_cast<Search*>(data);
    const char* slash = std::strrchr(object->dlpi_name, '/');
    const char* name = slash != nullptr ? slash + 1 : object->dlpi_name;
    if (std::strncmp(name, search.stem, std::strlen(search.stem)) != 0 || search.skip-- != 0) return 0;
    std::snprintf(search.path.data(), search.path.size(), "%s", object->dlpi_name);
    return 1;
  };
  for (int skip = 0;; skip++) {
    Search search{library.stem, skip, {}};
    if (dl_iterate_phdr(visit, &search) == 0) return nullptr;
    void* handle = dlopen(search.path.data(), RTLD_LAZY | RTLD_NOLOAD);
    if (handle == nullptr || plain_symbol(handle, library.probe) == nullptr) continue;
    if ((plain_symbol(handle, library.mark) != nullptr) == (maker == Maker::kRoced)) return handle;
  }
}

}  // namespace roced::lib
