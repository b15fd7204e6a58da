#include "daemon/transport/key_access.h"

#include "daemon/memory/client_process.h"

namespace roced::transport {
namespace {

using keys::Action;

// A datagram of the largest size, with its network header.
constexpr size_t kLargestScattered = ipc::ScatterRing::kLargestEntry + sizeof(wire::Ipv6);

bool leave_for_poll(Context& context, QueuePair& qp, const memory::Backing& backing, uint64_t offset,
                    std::span<const uint8_t> in) {
  const memory::Backing::Part part = backing.part_at(offset, in.size());
  if (part.host != nullptr || part.owner == nullptr || part.bytes != in.size()) return false;
  const auto& [process, state, address, may_be_shared] = *part.owner;
  if ((state->flags.load(std::memory_order_acquire) & ipc::RegionState::kNoLibraryCopies) != 0 ||
      !process.client->scatter_rings.append(context.worker, part.address, in)) {
    return false;
  }
  qp.scratch->scatter_rings = &process.client->scatter_rings;
  qp.responder.used_scatter_ring = true;
  return true;
}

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

bool gather_parts(Context& context, const QueuePair& qp, SendWork& work, uint32_t offset, std::span<uint8_t> out) {
  const uint8_t* staged = qp.sends.staged_copy(work);
  const auto read = [&](LocalBuffer& /*buffer*/, const memory::Backing& backing, uint64_t at, size_t done, size_t bytes,
                        size_t left) {
    if (staged == nullptr || !backing.allows_library_copies())
      return context.copy_batch.read(backing, at, out.subspan(done, bytes), left);
    memory::copy(&out[done], staged + offset + done, bytes);
    return true;
  };
  return transfer<Action::kLocalRead>(context, qp, qp.actor, work.buffers(), offset, out.size(), read);
}

bool commit_part(Context& context, const QueuePair& qp, SendWork& work, uint32_t offset, uint32_t bytes,
                 FrameSink& sink, const wire::Draft& draft) {
  if (bytes < wire::kLeastCopiedPayload || work.is_inline() || work.wqe.count != 1 || work.is_staged()) {
    if (!read_message(context, qp, work, offset, {draft.payload, bytes})) return false;
    sink.commit(draft.frame_bytes);
    return true;
  }
  const auto read = [&](LocalBuffer& /*buffer*/, const memory::Backing& backing, uint64_t at, size_t /*done*/,
                        size_t /*bytes*/,
                        size_t left) { return commit_from(context, sink, draft, backing, at, bytes, left); };
  return transfer<Action::kLocalRead>(context, qp, qp.actor, work.buffers(), offset, bytes, read);
}

bool scatter_parts(Context& context, QueuePair& qp, const keys::Actor& actor, std::span<LocalBuffer> buffers,
                   uint32_t offset, std::span<const uint8_t> in, bool more) {
  // An XRC receive QP may outlive the process whose memory it fills.
  const bool small = !more && !qp.is_xrc_target() && offset + in.size() <= kLargestScattered;
  const auto write = [&](LocalBuffer& buffer, const memory::Backing& backing, uint64_t at, size_t done, size_t bytes,
                         size_t left) {
    const std::span part = in.subspan(done, bytes);
    if (small && backing.allows_library_copies() && backing.mapped_at(at, bytes) == nullptr) {
      context.copy_batch.flush(context);
      if (buffer.generation == keys::Generation::kNever) return false;
      if (leave_for_poll(context, qp, backing, at, part)) return true;
    }
    return context.copy_batch.write(context, backing, at, part,
                                    {.qp = &qp, .message = &buffer.generation, .more = more && bytes < left});
  };
  return transfer<Action::kLocalWrite>(context, qp, actor, buffers, offset, in.size(), write);
}

void place_scattered(QueuePair& qp) {
  if (std::exchange(qp.responder.used_scatter_ring, false)) qp.scratch->scatter_rings->place_waiting();
}

}  // namespace roced::transport
