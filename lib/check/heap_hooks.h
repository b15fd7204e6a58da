// libroced-heap.so, which `roce --check` preloads. It passes each call on to whichever allocator the program has.
#pragma once

#include <cstddef>

namespace roced::lib::check {

// Called before a block is freed, and after one is allocated.
using HeapWatcher = void (*)(const void* block, size_t bytes, bool freed);

}  // namespace roced::lib::check

// Returns false if the program's allocator comes before that library, or cannot say how large a block is.
extern "C" [[gnu::weak, gnu::visibility("default")]] bool roced_watch_heap(roced::lib::check::HeapWatcher watcher);
// The watcher is called before mprotect. Returns false if another library hides ours.
extern "C" [[gnu::weak, gnu::visibility("default")]] bool roced_watch_protection(void (*watcher)(const void* start,
                                                                                                 size_t bytes));
