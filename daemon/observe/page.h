// Walking clients' objects a page at a time. A cursor is a client's socket and then a handle, so an object that lasts
// through a walk is met exactly once, whatever else comes and goes.
#pragma once

#include "daemon/observe/view.h"

namespace roced::observe {

constexpr uint64_t cursor_at(int socket, uint32_t handle) { return static_cast<uint64_t>(socket) << 32 | handle; }
constexpr int socket_at(uint64_t cursor) { return static_cast<int>(std::min<uint64_t>(cursor >> 32, INT32_MAX)); }

template <class Object>
struct Page {
  struct Item {
    const control::Client* client;
    uint32_t handle;
    const Object* object;
  };

  std::vector<Item> items;
  uint64_t next = 0;  // 0 if this is the last
};

// At most `most` of the objects that `wanted` accepts. `handles_of` gives a context's control::Handles.
template <class Object, class HandlesOf, class Wanted>
Page<Object> find_page(const View& view, const ipc::Selection& selection, size_t most, HandlesOf handles_of,
                       Wanted wanted) {
  size_t may_visit = 4096;  // so that a filter which matches little cannot make a page slow
  Page<Object> page;
  const int first = socket_at(selection.cursor);
  for (auto at = view.daemon.clients.lower_bound(first); at != view.daemon.clients.end(); ++at) {
    const auto& [socket, client] = *at;
    if (!view.selects_context(client, selection)) continue;
    const auto& objects = handles_of(*client.context).all();
    const uint32_t first_handle = socket == first ? static_cast<uint32_t>(selection.cursor) : 0;
    for (auto object = objects.lower_bound(first_handle); object != objects.end(); ++object) {
      if (page.items.size() == most || may_visit-- == 0) {
        page.next = cursor_at(socket, object->first);
        return page;
      }
      if (wanted(*object->second)) page.items.push_back({&client, object->first, object->second.get()});
    }
  }
  return page;
}

}  // namespace roced::observe
