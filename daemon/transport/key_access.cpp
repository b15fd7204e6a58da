#include "daemon/transport/key_access.h"

namespace roced::transport {
namespace {

using keys::Action;

keys::Access access_for(const LocalBuffer& buffer, Action action) {
  const uint32_t rights = keys::kLocalUse | (action == Action::kLocalWrite ? IBV_ACCESS_LOCAL_WRITE : 0);
  return {keys::Key(buffer.sge.key), buffer.sge.address, buffer.sge.length, rights, buffer.generation};
}

// A buffer that was bad from the start most likely still is, and for a more telling reason than that it has changed.
[[gnu::noinline]] keys::Refusal best_reason(Context& context, const keys::Actor& actor, keys::Access access,
                                            keys::Refusal refusal) {
  if (refusal != keys::Refusal::kSuperseded || access.generation != keys::Generation::kNever) return refusal;
  access.generation = keys::Generation::kAny;
  const keys::Grant now = context.keys.check(actor, access);
  return now ? refusal : now.refusal;
}

// Calls copy(buffer, backing, offset in it, offset in the transfer, bytes, bytes left in the buffer) for each buffer
// that the transfer touches.
template <Action action, class Copy>
bool transfer(Context& context, const QueuePair& qp, const keys::Actor& actor, std::span<LocalBuffer> buffers,
              uint32_t offset, size_t length, Copy copy) {
  size_t done = 0;
  for (LocalBuffer& buffer : buffers) {
    if (done == length) break;
    if (offset >= buffer.sge.length) {
      offset -= buffer.sge.length;
      continue;
    }
    const keys::Access access = access_for(buffer, action);
    const keys::Grant grant = context.keys.check(actor, access);
    buffer.generation = grant.generation;
    if (!grant) [[unlikely]] {
      record_refusal(context, qp, action, best_reason(context, actor, access, grant.refusal), access);
      return false;
    }
    const size_t bytes = std::min<size_t>(length - done, buffer.sge.length - offset);
    if (!check_copied(context, qp, action, access,
                      copy(buffer, *grant.backing, grant.offset + offset, done, bytes, buffer.sge.length - offset))) {
      return false;
    }
    done += bytes;
    offset = 0;
  }
  return true;
}

}  // namespace

void record_refusal(Context& context, const QueuePair& qp, Action action, keys::Refusal refusal,
                    const keys::Access& access) {
  context.key_events.refused({.time = context.now,
                              .key = access.key,
                              .action = action,
                              .refusal = refusal,
                              .qpn = value(qp.number),
                              .rights = access.rights,
                              .address = access.address,
                              .length = access.length});
}

bool check_sources(Context& context, const QueuePair& qp, std::span<LocalBuffer> buffers) {
  for (LocalBuffer& buffer : buffers) {
    if (buffer.sge.length == 0) continue;
    keys::Access access = access_for(buffer, Action::kLocalRead);
    if (!check_access(context, qp, Action::kLocalRead, access)) return false;
    buffer.generation = access.generation;
  }
  return true;
}

void note_destinations(Context& context, const keys::Actor& actor, std::span<LocalBuffer> buffers) {
  for (LocalBuffer& buffer : buffers) {
    buffer.generation = context.keys.check(actor, access_for(buffer, Action::kLocalWrite)).generation;
  }
}

bool gather(Context& context, const QueuePair& qp, std::span<LocalBuffer> buffers, uint32_t offset,
            std::span<uint8_t> out) {
  const auto read = [&](LocalBuffer& /*buffer*/, const memory::Backing& backing, uint64_t at, size_t done, size_t bytes,
                        size_t left) { return context.copy_batch.read(backing, at, out.subspan(done, bytes), left); };
  return transfer<Action::kLocalRead>(context, qp, qp.actor, buffers, offset, out.size(), read);
}

bool commit_part(Context& context, const QueuePair& qp, SendWork& work, uint32_t offset, uint32_t bytes,
                 FrameSink& sink, const wire::Draft& draft) {
  if (bytes < wire::kLeastCopiedPayload || work.is_inline() || work.wqe.count != 1) {
    if (!read_message(context, qp, work, offset, {draft.payload, bytes})) return false;
    sink.commit(draft.frame_bytes);
    return true;
  }
  const auto read = [&](LocalBuffer& /*buffer*/, const memory::Backing& backing, uint64_t at, size_t /*done*/,
                        size_t /*bytes*/,
                        size_t left) { return commit_from(context, sink, draft, backing, at, bytes, left); };
  return transfer<Action::kLocalRead>(context, qp, qp.actor, work.buffers(), offset, bytes, read);
}

bool scatter(Context& context, const QueuePair& qp, const keys::Actor& actor, std::span<LocalBuffer> buffers,
             uint32_t offset, std::span<const uint8_t> in, bool more) {
  const auto write = [&](LocalBuffer& buffer, const memory::Backing& backing, uint64_t at, size_t done, size_t bytes,
                         size_t left) {
    return context.copy_batch.write(backing, at, in.subspan(done, bytes), buffer.generation, more && bytes < left);
  };
  return transfer<Action::kLocalWrite>(context, qp, actor, buffers, offset, in.size(), write);
}

}  // namespace roced::transport
