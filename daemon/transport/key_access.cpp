#include "daemon/transport/key_access.h"

namespace roced::transport {
namespace {

using keys::Action;

keys::Access access_for(const LocalBuffer& buffer, Action action) {
  const uint32_t rights = keys::kLocalUse | (action == Action::kLocalWrite ? IBV_ACCESS_LOCAL_WRITE : 0);
  return {keys::Key(buffer.sge.key), buffer.sge.address, buffer.sge.length, rights, buffer.generation};
}

// A buffer that was bad from the start most likely still is, and for a more telling reason than that it has changed.
[[gnu::noinline]] keys::Refusal best_reason(Runtime& runtime, const keys::Actor& actor, keys::Access access,
                                            keys::Refusal refusal) {
  if (refusal != keys::Refusal::kSuperseded || access.generation != keys::Generation::kNever) return refusal;
  access.generation = keys::Generation::kAny;
  const keys::Grant now = runtime.keys.check(actor, access);
  return now ? refusal : now.refusal;
}

// Calls move(granted, offset in the transfer, bytes, bytes left in the buffer) for each buffer that the transfer
// touches.
template <Action action, class Move>
Copy transfer(Runtime& runtime, const QueuePair& qp, const keys::Actor& actor, std::span<LocalBuffer> buffers,
              uint32_t offset, uint32_t length, Move move) {
  uint32_t done = 0;
  for (LocalBuffer& buffer : buffers) {
    if (done == length) break;
    if (offset >= buffer.sge.length) {
      offset -= buffer.sge.length;
      continue;
    }
    const keys::Access access = access_for(buffer, action);
    const keys::Grant grant = runtime.keys.check(actor, access);
    buffer.generation = grant.generation;
    if (!grant) [[unlikely]] {
      record_refusal(runtime, qp, action, best_reason(runtime, actor, access, grant.refusal), access);
      return Copy::kFailed;
    }
    const uint32_t left = buffer.sge.length - offset, bytes = std::min(length - done, left);
    const Granted granted{*grant.backing, grant.offset + offset, action, access.key, access.address};
    if (const Copy copy = move(granted, done, bytes, left); copy != Copy::kStarted) return copy;
    done += bytes;
    offset = 0;
  }
  return Copy::kStarted;
}

// A stream keeps only one packet that is half gathered. If a repair and a later packet each took that place in turn,
// neither would ever leave, so the older keeps it.
bool yields_to_repair(const QueuePair& qp, uint64_t number) {
  if (!qp.requester.has_request_holes || !qp.is_copying(Stream::kSources)) return false;
  const CopyStream& stream = qp.stream(Stream::kSources);
  return stream.gathered != 0 && stream.gathering >= qp.requester.unacknowledged && stream.gathering < number;
}

}  // namespace

void record_refusal(Runtime& runtime, const QueuePair& qp, Action action, keys::Refusal refusal,
                    const keys::Access& access) {
  runtime.key_events.refused({.time = runtime.now,
                              .key = access.key,
                              .action = action,
                              .refusal = refusal,
                              .qpn = value(qp.number),
                              .rights = access.rights,
                              .address = access.address,
                              .length = access.length});
}

bool check_sources(Runtime& runtime, const QueuePair& qp, std::span<LocalBuffer> buffers) {
  for (LocalBuffer& buffer : buffers) {
    if (buffer.sge.length == 0) continue;
    keys::Access access = access_for(buffer, Action::kLocalRead);
    if (!check_access(runtime, qp, Action::kLocalRead, access)) return false;
    buffer.generation = access.generation;
  }
  return true;
}

[[gnu::flatten]] Copy gather_work(Runtime& runtime, QueuePair& qp, const CopyFor& packet, FrameSink& sink,
                                  const wire::Draft& draft, SendWork& work, uint32_t offset, uint32_t bytes) {
  if (work.is_inline() || bytes == 0)
    return commit_behind_copies(runtime, qp, packet, sink, draft, {work.inline_data() + offset, bytes});
  if (yields_to_repair(qp, packet.number)) [[unlikely]]
    return Copy::kWait;
  Gathering gathering(runtime, qp, packet, sink, draft, bytes);
  const auto read = [&](const Granted& from, uint32_t /*done*/, uint32_t part, uint32_t /*left*/) {
    return gathering.add(from, part);
  };
  const Copy copy = transfer<Action::kLocalRead>(runtime, qp, qp.actor, work.buffers(), offset, bytes, read);
  return copy == Copy::kStarted ? gathering.commit() : copy;
}

[[gnu::flatten]] Copy scatter_parts(Runtime& runtime, QueuePair& qp, const CopyFor& packet, const keys::Actor& actor,
                                    std::span<LocalBuffer> buffers, uint32_t offset, std::span<const uint8_t> in,
                                    bool more) {
  Placement placement(runtime, qp, packet);
  const auto write = [&](const Granted& to, uint32_t done, uint32_t bytes, uint32_t left) {
    return placement.add(to, in.subspan(done, bytes), !more || bytes == left);
  };
  return transfer<Action::kLocalWrite>(runtime, qp, actor, buffers, offset, in.size(), write);
}

}  // namespace roced::transport
