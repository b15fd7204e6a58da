#include "daemon/transport/key_access.h"

namespace roced::transport {
namespace {

using keys::Action;

keys::Access access_for(const LocalBuffer& buffer, Action action) {
  const uint32_t rights = keys::kLocalUse | (action == Action::kLocalWrite ? IBV_ACCESS_LOCAL_WRITE : 0);
  return {keys::Key(buffer.sge.key), buffer.sge.address, buffer.sge.length, rights, buffer.generation};
}

// Calls copy(backing, offset in it, offset in the transfer, bytes) for each buffer that the transfer touches.
template <Action action, class Copy>
bool transfer(Context& context, const QueuePair& qp, std::span<LocalBuffer> buffers, uint32_t offset, size_t length,
              Copy copy) {
  size_t done = 0;
  for (LocalBuffer& buffer : buffers) {
    if (done == length) break;
    if (offset >= buffer.sge.length) {
      offset -= buffer.sge.length;
      continue;
    }
    keys::Access access = access_for(buffer, action);
    const keys::Grant grant = check_access(context, qp, action, access);
    buffer.generation = access.generation;
    const size_t bytes = std::min<size_t>(length - done, buffer.sge.length - offset);
    if (!grant ||
        !check_copied(context, qp, action, access, copy(*grant.backing, grant.offset + offset, done, bytes))) {
      return false;
    }
    done += bytes;
    offset = 0;
  }
  return true;
}

}  // namespace

void record_refusal(Context& context, const QueuePair& qp, Action action, keys::Refusal refusal, keys::Access access) {
  // A buffer that was bad from the start most likely still is, and for a more telling reason.
  if (refusal == keys::Refusal::kSuperseded && access.generation == keys::Generation::kNever) {
    access.generation = keys::Generation::kAny;
    if (const keys::Grant now = context.keys.check(qp.actor, access); !now) refusal = now.refusal;
  }
  context.recorder.refused({.time = context.now,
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

void note_destinations(Context& context, const QueuePair& qp, std::span<LocalBuffer> buffers) {
  for (LocalBuffer& buffer : buffers) {
    buffer.generation = context.keys.check(qp.actor, access_for(buffer, Action::kLocalWrite)).generation;
  }
}

bool gather(Context& context, const QueuePair& qp, std::span<LocalBuffer> buffers, uint32_t offset,
            std::span<uint8_t> out) {
  return transfer<Action::kLocalRead>(context, qp, buffers, offset, out.size(),
                                      [&](const memory::Backing& backing, uint64_t at, size_t done, size_t bytes) {
                                        return backing.read(at, out.data() + done, bytes);
                                      });
}

bool scatter(Context& context, const QueuePair& qp, std::span<LocalBuffer> buffers, uint32_t offset,
             std::span<const uint8_t> in) {
  return transfer<Action::kLocalWrite>(context, qp, buffers, offset, in.size(),
                                       [&](const memory::Backing& backing, uint64_t at, size_t done, size_t bytes) {
                                         return backing.write(at, in.data() + done, bytes);
                                       });
}

}  // namespace roced::transport
