#include "daemon/keys/explain.h"

#include <fmt/format.h>

#include <algorithm>

#include "ipc/access.h"

namespace roced::keys {
namespace {

struct ActionWords {
  std::string_view name, attempt, done;
};

constexpr std::array<ActionWords, static_cast<size_t>(Action::kCount)> kActions{{
    {"register", "registration", "registered"},
    {"reregister", "re-registration", "re-registered"},
    {"allocate", "allocation", "allocated"},
    {"free", "freeing", "freed"},
    {"bind", "bind", "bound"},
    {"unbind", "zero-length bind", "unbound by a zero-length bind"},
    {"fast_register", "fast registration", "fast-registered"},
    {"local_invalidate", "local invalidate", "invalidated locally"},
    {"send_invalidate", "send-with-invalidate", "invalidated by a SEND"},
    {"read_invalidate", "read-with-invalidate", "invalidated by a READ"},
    {"control_invalidate", "return to its pool", "invalidated by its pool"},
    {"remote_write", "remote write", ""},
    {"remote_read", "remote read", ""},
    {"remote_atomic", "remote atomic", ""},
    {"remote_flush", "remote flush", ""},
    {"local_read", "local read", ""},
    {"local_write", "local write", ""},
    {"bind_source", "window", ""},
    {"fast_register_source", "fast-register segment", ""},
}};

const ActionWords& words(Action action) { return kActions[static_cast<size_t>(action)]; }

bool is_access(Action action) { return words(action).done.empty(); }

bool makes_mapping(Action action) {
  return action == Action::kRegister || action == Action::kReregister || action == Action::kBind ||
         action == Action::kFastRegister;
}

std::string bytes_text(uint64_t bytes) { return fmt::format("{} byte{}", bytes, bytes == 1 ? "" : "s"); }

std::string on_qp(const Event& event) { return event.qpn == 0 ? "" : fmt::format(" on QP {:#x}", event.qpn); }

std::string done_text(const Event& event) {
  if (event.action == Action::kFree) return event.window ? "deallocated" : "deregistered";
  return std::string(words(event.action).done) + on_qp(event);
}

// The event that ended the last mapping of the refused key, or that shows it never had one.
const Event* find_cause(const Event& refused, std::span<const Event> history) {
  const Event* cause = nullptr;
  bool current = false;  // whether the entry bore the refused key just before this event
  for (const Event& event : history) {
    // Threads read the clock at different moments, so under traffic the cause can bear the later time.
    if (event.time > refused.time && (cause != nullptr || !current)) break;
    if (event.refusal != Refusal::kNone) continue;
    const bool same = event.key == refused.key;
    if (makes_mapping(event.action)) {
      // A key that comes back is not dead for any earlier reason, except to an operation that began before.
      const bool outlived =
          refused.refusal == Refusal::kSuperseded && cause != nullptr && cause->action != Action::kAllocate;
      if (same && !outlived) cause = nullptr;
      if (current && (!same || refused.refusal == Refusal::kSuperseded)) cause = &event;
      current = same;
    } else if (current || (same && (cause == nullptr || event.action == Action::kFree))) {
      cause = &event;
      current = false;
    }
  }
  return cause;
}

std::string dead_key_text(const Event& refused, std::span<const Event> history) {
  const Event* cause = find_cause(refused, history);
  if (cause == nullptr) {
    if (refused.refusal != Refusal::kStaleTag) return std::string(reason_text(refused.refusal));
    return fmt::format("the tag is stale: the key is now {:#010x}", refused.entry_key.value());
  }
  const std::string when = duration_text(std::max(refused.time, cause->time) - cause->time) + " earlier";
  if (cause->action == Action::kAllocate) return fmt::format("the key was allocated {} and maps nothing yet", when);
  const bool rebound = cause->action == Action::kBind;
  std::string text =
      fmt::format("the key was {} {}", rebound ? "replaced by a bind" + on_qp(*cause) : done_text(*cause), when);
  if (refused.refusal == Refusal::kSuperseded) text += ", after this operation began";
  if (refused.refusal == Refusal::kStaleTag) text += fmt::format(", and is now {:#010x}", refused.entry_key.value());
  return text;
}

std::string range_text(const Event& event) {
  const std::string_view attempt = words(event.action).attempt, object = event.window ? "window" : "region";
  const std::string range = fmt::format("{} ({} at {:#x})", object, bytes_text(event.entry_length), event.entry_base);
  if (event.address < event.entry_base) {
    return fmt::format("the {} starts {} before the {}", attempt, bytes_text(event.entry_base - event.address), range);
  }
  if (event.length > UINT64_MAX - event.address) return fmt::format("the {} wraps around the address space", attempt);
  const uint64_t excess = event.address + event.length - (event.entry_base + event.entry_length);
  return fmt::format("the {} ends {} past the {}", attempt, bytes_text(excess), range);
}

std::string refusal_text(const Event& event, std::span<const Event> history) {
  switch (event.refusal) {
    case Refusal::kUnknownKey:
    case Refusal::kNotValid:
    case Refusal::kStaleTag:
    case Refusal::kSuperseded: return dead_key_text(event, history);
    case Refusal::kOutOfRange: return range_text(event);
    case Refusal::kMissingRight:
      return fmt::format("the {} lacks {}; it has {}", event.window ? "window" : "region",
                         rights_text(event.rights & ~event.entry_rights), rights_text(event.entry_rights));
    default: return std::string(reason_text(event.refusal));
  }
}

}  // namespace

std::string_view name(Kind kind) {
  constexpr std::array<std::string_view, 4> kNames{"region", "fast_region", "window_1", "window_2"};
  return kNames[static_cast<size_t>(kind)];
}

std::string_view name(Action action) { return words(action).name; }

std::string rights_text(uint32_t rights) {
  constexpr std::array<std::pair<uint32_t, std::string_view>, 8> kRights{{
      {IBV_ACCESS_LOCAL_WRITE, "local_write"},
      {IBV_ACCESS_REMOTE_WRITE, "remote_write"},
      {IBV_ACCESS_REMOTE_READ, "remote_read"},
      {IBV_ACCESS_REMOTE_ATOMIC, "remote_atomic"},
      {IBV_ACCESS_MW_BIND, "mw_bind"},
      {IBV_ACCESS_ZERO_BASED, "zero_based"},
      {ipc::kAccessFlushGlobal, "flush_global"},
      {ipc::kAccessFlushPersistent, "flush_persistent"},
  }};
  std::string text;
  for (const auto& [bit, word] : kRights) {
    if ((rights & bit) != 0) text.append(text.empty() ? "" : ",").append(word);
  }
  return text.empty() ? "none" : text;
}

std::string duration_text(std::chrono::nanoseconds duration) {
  const int64_t microseconds = duration.count() / 1000;
  if (microseconds < 1000) return fmt::format("{} us", microseconds);
  if (microseconds < 10'000'000) return fmt::format("{} ms", microseconds / 1000);
  return fmt::format("{} s", microseconds / 1'000'000);
}

std::string_view reason_text(Refusal refusal) {
  switch (refusal) {
    case Refusal::kUnknownKey: return "no region or window has this key";
    case Refusal::kNotValid: return "the key maps nothing: it is invalidated, or not yet bound or registered";
    case Refusal::kStaleTag: return "the tag is not the current one";
    case Refusal::kSuperseded: return "the key was mapped anew after this operation began";
    case Refusal::kWrongPd: return "the key belongs to another protection domain";
    case Refusal::kWrongQp: return "the window was bound on another QP";
    case Refusal::kWindowAsLocalKey: return "a window's key cannot stand for a region";
    case Refusal::kMissingRight: return "the key lacks a right that this needs";
    case Refusal::kOutOfRange: return "the range lies outside the key's";
    case Refusal::kMemoryGone: return "the program has unmapped the memory behind the key, or exited";
    case Refusal::kWrongKind: return "this kind of region or window does not allow the operation";
    case Refusal::kInUse: return "a window is bound to the region, or a fast region is drawn from it";
    case Refusal::kNoRemoteRights: return "the key grants no remote rights, so a peer may not invalidate it";
    case Refusal::kNotFree: return "the key is still valid; invalidate it first";
    case Refusal::kForeignIndex: return "the upper 24 bits of the new key are not those of the window or region";
    case Refusal::kRepeatedTag: return "the new key repeats the current tag, which --strict-keys forbids";
    case Refusal::kZeroBased: return "neither a type 1 window nor the region under a window may be zero-based";
    case Refusal::kZeroLength: return "a type 2 window cannot be bound with length 0; invalidate it instead";
    case Refusal::kTooManySegments: return "the list has more entries than the region was allocated for";
    case Refusal::kWriteNeedsLocalWrite: return "remote_write and remote_atomic need local_write too";
    case Refusal::kUnsupportedAccess: return "an access flag is not supported";
    case Refusal::kRangeWraps: return "the range wraps around the address space";
    case Refusal::kNone:
    case Refusal::kCount: break;
  }
  return "";
}

void put_in_order(std::span<Event> history) {
  std::ranges::stable_sort(history, {}, &Event::time);
  // A worker that was held up stamps its work with an old time, but nothing happens to an entry before it is made.
  const auto first = std::ranges::find_if(history, [](const Event& event) {
    return event.action == Action::kRegister || event.action == Action::kAllocate || event.action == Action::kFree;
  });
  if (first == history.end() || first->action == Action::kFree) return;
  first->time = history.front().time;
  std::rotate(history.begin(), first, first + 1);
}

std::string describe(const Event& event, std::span<const Event> history) {
  const std::string range = fmt::format("{} at {:#x}", bytes_text(event.length), event.address);
  if (event.refusal == Refusal::kNone) {
    std::string text = fmt::format("key {:#010x} {}", event.key.value(), done_text(event));
    if (makes_mapping(event.action)) text += fmt::format(": {}, rights {}", range, rights_text(event.rights));
    return text;
  }
  return fmt::format("refused {}{} with key {:#010x}{}: {}", words(event.action).attempt,
                     is_access(event.action) ? " of " + range : "", event.key.value(), on_qp(event),
                     refusal_text(event, history));
}

}  // namespace roced::keys
