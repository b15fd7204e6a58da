// A lookup in a handle passes over preloaded libraries, so dlsym and dlvsym are taught to answer with our entries.
//
// The loader reads its caller's address, for RTLD_NEXT and for that caller's search path. So whatever is passed on must
// be a tail call, and this file is always optimised.
#include "lib/system/redirect/deep_binding.h"
#include "lib/system/redirect/dynamic_section.h"
#include "lib/system/redirect/entry.h"

namespace roced::redirect {
namespace {

// What RTLD_NEXT would give, had we a dlsym to ask.
template <class Pointer>
Pointer next_definition(std::atomic<Pointer>& known, const char* name) {
  if (const Pointer pointer = known.load(std::memory_order_relaxed)) return pointer;
  const link_map* object = _r_debug.r_map;
  while (object->l_ld != _DYNAMIC) object = object->l_next;
  void* function = nullptr;
  while (function == nullptr) {
    // If this library was loaded after libc, the definition lies before it.
    object = object->l_next != nullptr ? object->l_next : _r_debug.r_map;
    if (object->l_ld != _DYNAMIC) function = defined_function(*object, name);
  }
  return known = reinterpret_cast<Pointer>(function);
}

std::atomic<void* (*)(void*, const char*)> next_dlsym = nullptr;
std::atomic<void* (*)(void*, const char*, const char*)> next_dlvsym = nullptr;
std::atomic<void* (*)(const char*, int)> next_dlopen = nullptr;

// Null if the loader is to answer. A handle gives our function only where it would have given the program's own.
[[gnu::noinline]] void* substitute(void* handle, const char* name, const char* version) {
  if (handle != RTLD_DEFAULT) rebind_deep_objects();
  const Entry* entry = find_entry(name);
  if (handle == RTLD_DEFAULT && entry != nullptr) return reinterpret_cast<void*>(entry->function);
  if (entry != nullptr) {
    // An older version of a verb takes other structures.
    void* newest = lib::plain_symbol(handle, name);
    const bool same = version == nullptr || next_definition(next_dlvsym, "dlvsym")(handle, name, version) == newest;
    return newest != nullptr && same ? reinterpret_cast<void*>(entry->function) : nullptr;
  }
  if (std::strncmp(name, "roced_", 6) != 0 || lib::plain_symbol(handle, lib::kVerbsLibrary.probe) == nullptr) {
    return nullptr;
  }
  return lib::plain_symbol(serving_library(lib::kVerbsLibrary), name);
}

}  // namespace
}  // namespace roced::redirect

using namespace roced::redirect;

#pragma GCC visibility push(default)

void* roced_plain_dlsym(void* handle, const char* name) { return next_definition(next_dlsym, "dlsym")(handle, name); }

void* dlsym(void* handle, const char* name) noexcept {
  if (void* ours = handle != RTLD_NEXT ? substitute(handle, name, nullptr) : nullptr) return ours;
  return next_definition(next_dlsym, "dlsym")(handle, name);
}

void* dlvsym(void* handle, const char* name, const char* version) noexcept {
  if (void* ours = handle != RTLD_NEXT ? substitute(handle, name, version) : nullptr) return ours;
  return next_definition(next_dlvsym, "dlvsym")(handle, name, version);
}

void* dlopen(const char* file, int mode) noexcept {
  if ((mode & RTLD_DEEPBIND) != 0) note_deep_binding();
  return next_definition(next_dlopen, "dlopen")(file, mode);
}

#pragma GCC visibility pop
