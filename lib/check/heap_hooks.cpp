#include "lib/check/heap_hooks.h"

#include <valgrind/valgrind.h>

#include "lib/system/interpose.h"
#include "lib/system/uninstrumented.h"

extern "C" size_t malloc_usable_size(void* block);

// clang-format off
#define ROCED_FUNCTIONS(each) \
  each(malloc) each(calloc) each(realloc) each(free) each(valloc) each(pvalloc) each(memalign) each(aligned_alloc) \
  each(posix_memalign) each(mprotect)
// For one object and for an array: plain, aligned, and without exceptions or with a size.
#define ROCED_NEWS(each) \
  each(_Znwm) each(_ZnwmSt11align_val_t) each(_ZnwmRKSt9nothrow_t) each(_ZnwmSt11align_val_tRKSt9nothrow_t) \
  each(_Znam) each(_ZnamSt11align_val_t) each(_ZnamRKSt9nothrow_t) each(_ZnamSt11align_val_tRKSt9nothrow_t)
#define ROCED_DELETES(each) \
  each(_ZdlPv) each(_ZdlPvSt11align_val_t) each(_ZdlPvm) each(_ZdlPvmSt11align_val_t) \
  each(_ZdaPv) each(_ZdaPvSt11align_val_t) each(_ZdaPvm) each(_ZdaPvmSt11align_val_t)
// clang-format on

namespace {

using roced::lib::check::HeapWatcher;

std::atomic<HeapWatcher> c_watcher = nullptr;
// Set only where new and delete do not call malloc and free, but are known to have the same heap.
std::atomic<HeapWatcher> cpp_watcher = nullptr;
std::atomic<void (*)(const void*, size_t)> protection_watcher = nullptr;

// dlsym frees the last error, which dlerror or its caller may be using when it allocates. So each group of definitions
// is looked up all at once, as early as can be.
#define ROCED_SLOT(name) std::atomic<void*> next_##name = nullptr;
ROCED_FUNCTIONS(ROCED_SLOT)
ROCED_NEWS(ROCED_SLOT)
ROCED_DELETES(ROCED_SLOT)

#define ROCED_FIND(name) next_##name = dlsym(library, #name);
void find_functions() {
  // Before glibc 2.34, a thread's first dlsym calls calloc, and makes do if that fails.
  if (next_calloc == nullptr) next_calloc = reinterpret_cast<void*>(+[](size_t, size_t) -> void* { return nullptr; });
  void* const library = RTLD_NEXT;
  ROCED_FUNCTIONS(ROCED_FIND)
}
void find_operators_in(void* library) { ROCED_NEWS(ROCED_FIND) ROCED_DELETES(ROCED_FIND) }

// A C program may load a plug-in that keeps its C++ runtime to itself, or has one linked in. Any can stand in for that.
void find_operators() {
  void* library = RTLD_NEXT;
  if (dlsym(library, "_Znwm") == nullptr) library = dlopen("libc++.so.1", RTLD_LAZY | RTLD_NOLOAD);
  find_operators_in(library != nullptr ? library : dlopen("libstdc++.so.6", RTLD_LAZY));
}

void* tell(const std::atomic<HeapWatcher>& watcher, void* block, bool freed) {
  if (const HeapWatcher current = watcher; current != nullptr && block != nullptr)
    current(block, malloc_usable_size(block), freed);
  return block;
}

const void* library_of(const void* function) {
  Dl_info info{};
  return function != nullptr && dladdr(function, &info) != 0 ? info.dli_fbase : nullptr;
}

// The system's libibverbs brings libnl, whose constructors MSan would stop at. This library is started before all
// others, so it can keep MSan from looking until the program's own code begins.
[[gnu::constructor]] void before_libraries() { roced::lib::begin_uninstrumented(); }

}  // namespace

#define ROCED_HIDDEN(name, find) \
  reinterpret_cast<decltype(&hook_##name)>((next_##name == nullptr ? find() : void(), next_##name.load()))
#define ROCED_FUNCTION(name) ROCED_HIDDEN(name, find_functions)

ROCED_HOOK(int, __libc_start_main,
           (void* main, int count, char** words, void* init, void* fini, void* loader_fini, void* stack)) {
  dlsym(RTLD_NEXT, "_Znwm") != nullptr ? find_operators_in(RTLD_NEXT) : void(dlerror());
  roced::lib::end_uninstrumented();
  return ROCED_NEXT(__libc_start_main)(main, count, words, init, fini, loader_fini, stack);
}

// With no watcher these are tail calls, since LeakSanitizer knows the loader's blocks by their caller.
#define ROCED_ALLOCATOR(name, parameters, arguments)                 \
  ROCED_HOOK(void*, name, parameters) {                              \
    if (c_watcher == nullptr) return ROCED_FUNCTION(name) arguments; \
    return tell(c_watcher, ROCED_FUNCTION(name) arguments, false);   \
  }

ROCED_ALLOCATOR(malloc, (size_t bytes), (bytes))
ROCED_ALLOCATOR(valloc, (size_t bytes), (bytes))
ROCED_ALLOCATOR(pvalloc, (size_t bytes), (bytes))
ROCED_ALLOCATOR(memalign, (size_t alignment, size_t bytes), (alignment, bytes))
ROCED_ALLOCATOR(aligned_alloc, (size_t alignment, size_t bytes), (alignment, bytes))
ROCED_ALLOCATOR(calloc, (size_t count, size_t bytes), (count, bytes))

ROCED_HOOK(int, posix_memalign, (void** block, size_t alignment, size_t bytes)) {
  const int error = ROCED_FUNCTION(posix_memalign)(block, alignment, bytes);
  if (error == 0) tell(c_watcher, *block, false);
  return error;
}

ROCED_HOOK(void, free, (void* block)) {
  if (block != nullptr) ROCED_FUNCTION(free)(tell(c_watcher, block, true));
}

ROCED_HOOK(void*, realloc, (void* block, size_t bytes)) {
  if (c_watcher == nullptr) return ROCED_FUNCTION(realloc)(block, bytes);
  void* moved = ROCED_FUNCTION(realloc)(tell(c_watcher, block, true), bytes);
  tell(c_watcher, moved == nullptr && bytes != 0 ? block : moved, false);
  return moved;
}

ROCED_HOOK(int, mprotect, (void* start, size_t bytes, int protection)) {
  if (const auto watcher = protection_watcher.load()) watcher(start, bytes);
  return ROCED_FUNCTION(mprotect)(start, bytes, protection);
}

// No form of new or delete has more than three arguments, and each is a word.
#define ROCED_NEW(name)                                                                        \
  ROCED_HOOK(void*, name, (size_t bytes, size_t second, size_t third)) {                       \
    return tell(cpp_watcher, ROCED_HIDDEN(name, find_operators)(bytes, second, third), false); \
  }
#define ROCED_DELETE(name)                                                             \
  ROCED_HOOK(void, name, (void* block, size_t second, size_t third)) {                 \
    ROCED_HIDDEN(name, find_operators)(tell(cpp_watcher, block, true), second, third); \
  }
ROCED_NEWS(ROCED_NEW)
ROCED_DELETES(ROCED_DELETE)

bool roced_watch_protection(void (*watcher)(const void*, size_t)) {
  protection_watcher = watcher;
  return library_of(dlsym(RTLD_DEFAULT, "mprotect")) == library_of(&c_watcher);
}

bool roced_watch_heap(HeapWatcher watcher) {
  const void* allocator = library_of(dlsym(RTLD_NEXT, "free"));
  if (library_of(dlsym(RTLD_DEFAULT, "free")) != library_of(&c_watcher) ||
      library_of(dlsym(RTLD_NEXT, "malloc_usable_size")) != allocator) {
    return false;
  }
  c_watcher = watcher;
  if (RUNNING_ON_VALGRIND != 0 || library_of(dlsym(RTLD_NEXT, "_ZdlPv")) == allocator) cpp_watcher = watcher;
  dlerror();
  return true;
}
