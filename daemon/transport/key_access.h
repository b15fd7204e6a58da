// A QP's use of keys: every byte that it moves passes through here, and every refusal is recorded.
#pragma once

#include <span>

#include "daemon/transport/queue_pair.h"

namespace roced::transport {

[[gnu::noinline]] void record_refusal(Context& context, const QueuePair& qp, keys::Action action, keys::Refusal refusal,
                                      const keys::Access& access);

// Checks an access, and ties it to the mapping found, so that its later packets fail if the key is mapped anew.
[[gnu::always_inline]] inline keys::Grant check_access(Context& context, const QueuePair& qp, keys::Action action,
                                                       keys::Access& access) {
  const keys::Grant grant = context.keys.check(qp.actor, access);
  if (!grant) [[unlikely]]
    record_refusal(context, qp, action, grant.refusal, access);
  access.generation = grant.generation;
  return grant;
}

// Passes on whether a copy through a grant worked, and records it if not.
inline bool check_copied(Context& context, const QueuePair& qp, keys::Action action, const keys::Access& access,
                         bool copied) {
  if (!copied) [[unlikely]]
    record_refusal(context, qp, action, keys::Refusal::kMemoryGone, access);
  return copied;
}

// The grant for the whole of a buffer, with nothing recorded if it is refused.
[[gnu::always_inline]] inline keys::Grant check_buffer(const Context& context, const keys::Actor& actor,
                                                       LocalBuffer& buffer, uint32_t rights) {
  const ipc::Sge& sge = buffer.sge;
  const keys::Grant grant = context.keys.check(
      actor, {keys::Key(sge.key), sge.address, sge.length, keys::kLocalUse | rights, buffer.generation});
  if (grant) buffer.generation = grant.generation;
  return grant;
}

// Commits a draft with its payload from granted memory. The last four arguments are as for CopyBatch::view.
inline bool commit_from(Context& context, FrameSink& sink, const wire::Draft& draft, const memory::Backing& backing,
                        uint64_t offset, uint32_t bytes, uint64_t granted) {
  if (const uint8_t* from = context.copy_batch.view(backing, offset, bytes, granted)) {
    sink.commit(draft, {from, bytes});
    if (backing.is_intact()) [[likely]]
      return true;
    sink.retract();
    return false;
  }
  if (!backing.read(offset, draft.payload, bytes)) return false;
  sink.commit(draft.frame_bytes);
  return true;
}

// Checks all the buffers of a message before any of it is sent.
bool check_sources(Context& context, const QueuePair& qp, std::span<LocalBuffer> buffers);
// Notes the mappings of buffers that will be filled later. A bad one fails only when data reaches it.
void note_destinations(Context& context, const keys::Actor& actor, std::span<LocalBuffer> buffers);

// Both move the bytes at `offset` in the message, which must lie within the buffers, and check each key they use.
// `more` says that the message goes on in another packet. Scattered bytes are in place by the time that the program
// sees a later completion.
[[gnu::noinline]] bool gather_parts(Context& context, const QueuePair& qp, SendWork& work, uint32_t offset,
                                    std::span<uint8_t> out);
[[gnu::noinline]] bool scatter_parts(Context& context, QueuePair& qp, const keys::Actor& actor,
                                     std::span<LocalBuffer> buffers, uint32_t offset, std::span<const uint8_t> in,
                                     bool more);

inline bool is_in_one(std::span<const LocalBuffer> buffers, uint64_t offset, size_t bytes) {
  return buffers.size() == 1 && offset + bytes <= buffers.front().sge.length;
}

// Null unless access is granted and those bytes are mapped in one piece.
[[gnu::always_inline]] inline uint8_t* mapped_through(const keys::Grant& grant, uint64_t offset, size_t bytes) {
  return grant && grant.backing != nullptr ? grant.backing->mapped_at(grant.offset + offset, bytes) : nullptr;
}

// The same two, with a short cut for one buffer of mapped memory. If that fails, the long way finds out why.
[[gnu::always_inline]] inline bool gather(Context& context, const QueuePair& qp, SendWork& work, uint32_t offset,
                                          std::span<uint8_t> out) {
  if (out.empty()) return true;
  if (is_in_one(work.buffers(), offset, out.size()) && !work.is_staged() && context.short_cuts) [[likely]] {
    const keys::Grant grant = check_buffer(context, qp.actor, work.buffers().front(), 0);
    if (const uint8_t* host = mapped_through(grant, offset, out.size())) {
      memory::copy(out.data(), host, out.size());
      if (grant.backing->is_intact()) return true;
    }
  }
  return gather_parts(context, qp, work, offset, out);
}

[[gnu::always_inline]] inline bool scatter(Context& context, QueuePair& qp, const keys::Actor& actor,
                                           std::span<LocalBuffer> buffers, uint32_t offset, std::span<const uint8_t> in,
                                           bool more = false) {
  if (in.empty()) return true;
  if (is_in_one(buffers, offset, in.size()) && !context.copy_batch.holds_writes() && context.short_cuts) [[likely]] {
    const keys::Grant grant = check_buffer(context, actor, buffers.front(), IBV_ACCESS_LOCAL_WRITE);
    if (uint8_t* host = mapped_through(grant, offset, in.size())) {
      memory::place(host, in.data(), in.size(), !more || offset + in.size() == buffers.front().sge.length);
      if (grant.backing->is_intact()) return true;
    }
  }
  return scatter_parts(context, qp, actor, buffers, offset, in, more);
}

// For a QP that has gone quiet: places the bytes that it left for a poll, in case the program is not polling.
void place_scattered(QueuePair& qp);

// The bytes at `offset` of a message to send, whether inline or in buffers.
inline bool read_message(Context& context, const QueuePair& qp, SendWork& work, uint32_t offset,
                         std::span<uint8_t> out) {
  if (!work.is_inline()) return gather(context, qp, work, offset, out);
  memory::copy(out.data(), work.inline_data() + offset, out.size());
  return true;
}

// Commits a draft with the `bytes` at `offset` of a message to send.
bool commit_part(Context& context, const QueuePair& qp, SendWork& work, uint32_t offset, uint32_t bytes,
                 FrameSink& sink, const wire::Draft& draft);

}  // namespace roced::transport
