#include "daemon/keys/explain.h"
#include "daemon/observe/json.h"
#include "daemon/observe/reports.h"

namespace roced::observe {
namespace {

// Both keep a reply within ipc::kMaxMessageBytes.
constexpr size_t kKeysPerPage = 128, kEventsShown = 32;

struct OwnedKey {
  const control::Client* client;
  const control::ClientKeys::Holding* holding;
};

// Null if that QP has been destroyed. A later QP has both a higher handle and a higher id, so this can bisect.
Json number_of_qp(const control::DeviceContext& context, keys::QpId id) {
  const auto& qps = context.qps.qps().all();
  for (uint64_t low = 0, high = qps.empty() ? 0 : qps.rbegin()->first + 1ULL; low < high;) {
    const uint64_t middle = (low + high) / 2;
    const worker::ScheduledQp& qp = *qps.lower_bound(middle)->second->state;
    if (qp.actor.qp == id) return value(qp.number);
    if (qp.actor.qp < id) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return nullptr;
}

std::string_view text_of(ipc::CopyReason reason) {
  using enum ipc::CopyReason;
  switch (reason) {
    case kAskedFor: return "ROCED_MEMORY is copy, or --check is on";
    case kOnDemand: return "it is on demand";
    case kPrivate: return "it is private memory";
    case kNotMovable: return "only whole pages of the heap can be moved, and only if no other region has them";
    case kReadOnly: return "it is read-only";
    case kNoDescriptor: return "it is shared, but not a file in memory that the program can open";
    case kNone:
    case kMappingLimit:
    case kCount: break;
  }
  return "a limit on mappings or shared memory was reached";
}

std::string_view text_of(ipc::PieceKind kind) {
  return kind == ipc::PieceKind::kMoved       ? "its private pages were moved"
         : kind == ipc::PieceKind::kAllocated ? "it is from roced_alloc"
                                              : "it is a shared file";
}

void describe_path(const memory::Attachment& memory, Json& key) {
  const uint64_t mapped = memory.backing.mapped_bytes(), length = memory.backing.length();
  key["mapped_bytes"] = mapped;
  key["path"] = mapped == length ? "mapped" : mapped == 0 ? "copied" : "mixed";
  key["path_reason"] = length == 0        ? "it is empty"
                       : mapped == length ? text_of(memory.mapped_kind)
                                          : text_of(memory.copy_reason);
}

Json describe_key(const keys::Table& table, const OwnedKey& owned) {
  const control::DeviceContext& context = *owned.client->context;
  const keys::Snapshot entry = table.snapshot(owned.holding->entry->index).value_or(keys::Snapshot{});
  Json key{{"key", entry.key.value()},      {"kind", keys::name(entry.kind)}, {"state", entry.valid ? "valid" : "free"},
           {"pid", owned.client->peer.pid}, {"device", context.device.name},  {"pd", owned.holding->pd->handle}};
  if (!entry.valid) return key;
  key["address"] = entry.span.base;
  key["length"] = entry.span.length;
  key["rights"] = keys::rights_text(entry.span.rights);
  if (!is_window(entry.kind)) key["dependents"] = entry.dependents;
  const bool is_null = owned.holding->memory && owned.holding->memory->backing.length() == UINT64_MAX;
  if (owned.holding->memory && !is_null) describe_path(*owned.holding->memory, key);
  if (entry.span.qp != keys::QpId::kNone) key["qp"] = number_of_qp(context, entry.span.qp);
  return key;
}

// The lowest `most` indexes from `first` on.
std::map<uint32_t, OwnedKey> find_keys(const View& view, uint32_t first, size_t most) {
  std::map<uint32_t, OwnedKey> found;
  for (const auto& [socket, client] : view.daemon.clients) {
    if (!client.context || !view.shows(client)) continue;
    const auto& holdings = client.context->keys.holdings();
    for (auto at = holdings.lower_bound(first); at != holdings.end(); ++at) {
      if (found.size() == most) {
        if (at->first > found.rbegin()->first) break;
        found.erase(std::prev(found.end()));
      }
      found.emplace(at->first, OwnedKey{&client, &at->second});
    }
  }
  return found;
}

// The journal does not say whose an event was. Only those since the index was last handed out are surely its holder's.
std::vector<keys::Event> visible_history(const View& view, uint32_t index, bool held) {
  if (!held && !view.asker.is_privileged()) return {};
  std::vector<keys::Event> history = view.daemon.shared.keys.history(index, view.daemon.shared.workers);
  if (view.asker.is_privileged()) return history;
  const auto made = std::find_if(history.rbegin(), history.rend(), [](const keys::Event& event) {
    return event.refusal == keys::Refusal::kNone &&
           (event.action == keys::Action::kRegister || event.action == keys::Action::kAllocate);
  });
  if (made == history.rend()) return {};
  return {std::prev(made.base()), history.end()};
}

}  // namespace

std::string report(const View& view, const ipc::ListKeys& request) {
  const std::map<uint32_t, OwnedKey> found = find_keys(view, request.first_index, kKeysPerPage);
  Json page{{"keys", Json::array()}, {"next", nullptr}};
  for (const auto& [index, owned] : found) page["keys"].push_back(describe_key(view.daemon.shared.keys.table, owned));
  if (found.size() == kKeysPerPage) page["next"] = found.rbegin()->first + 1;
  return serialise(page);
}

std::string report(const View& view, const ipc::ExplainKey& request) {
  const keys::Key key(request.key);
  Json answer{{"key", key.value()}, {"state", "unknown"}, {"entry", nullptr}, {"history", Json::array()}};
  const std::map<uint32_t, OwnedKey> found = find_keys(view, key.index(), 1);
  const bool held = found.contains(key.index());
  if (held) {
    const Json entry = describe_key(view.daemon.shared.keys.table, found.begin()->second);
    answer["state"] = entry["key"] == key.value() ? entry["state"] : Json("stale");
    answer["entry"] = entry;
  }
  const std::vector<keys::Event> history = visible_history(view, key.index(), held);
  const transport::Time now = worker::clock_now();
  for (const keys::Event& event : std::span(history).last(std::min(history.size(), kEventsShown))) {
    answer["history"].push_back({{"age_ns", (now - event.time).count()},
                                 {"age", keys::duration_text(now - event.time)},
                                 {"key", event.key.value()},
                                 {"action", keys::name(event.action)},
                                 {"refusal", value_if(event.refusal != keys::Refusal::kNone, name(event.refusal))},
                                 {"text", keys::describe(event, history)}});
  }
  return serialise(answer);
}

}  // namespace roced::observe
