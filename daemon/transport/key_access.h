// A QP's use of keys: every byte that it moves passes through here, and every refusal is recorded. Mapped memory is
// reached on the spot while the stream has no copies under way. Everything else is left to copies/submit.h.
#pragma once

#include <span>

#include "daemon/transport/copies/submit.h"
#include "ipc/support/assert.h"

namespace roced::transport {

[[gnu::noinline]] void record_refusal(Runtime& runtime, const QueuePair& qp, keys::Action action, keys::Refusal refusal,
                                      const keys::Access& access);

// Checks an access, and ties it to the mapping found, so that its later packets fail if the key is mapped anew.
[[gnu::always_inline]] inline keys::Grant check_access(Runtime& runtime, const QueuePair& qp, keys::Action action,
                                                       keys::Access& access) {
  const keys::Grant grant = runtime.keys.check(qp.actor, access);
  if (!grant) [[unlikely]]
    record_refusal(runtime, qp, action, grant.refusal, access);
  access.generation = grant.generation;
  return grant;
}

// The grant for the whole of a buffer, with nothing recorded if it is refused.
[[gnu::always_inline]] inline keys::Grant check_buffer(const Runtime& runtime, const keys::Actor& actor,
                                                       LocalBuffer& buffer, uint32_t rights) {
  const ipc::Sge& sge = buffer.sge;
  const keys::Grant grant = runtime.keys.check(
      actor, {keys::Key(sge.key), sge.address, sge.length, keys::kLocalUse | rights, buffer.generation});
  if (grant) buffer.generation = grant.generation;
  return grant;
}

// Null unless access is granted, those bytes are mapped in one piece, and nothing has to go before them. If what is
// done there turns out not to be intact, do it again the long way, which records why.
[[gnu::always_inline]] inline uint8_t* at_hand(const QueuePair& qp, Stream role, const keys::Grant& grant,
                                               uint64_t offset, size_t bytes) {
  return grant.backing != nullptr && !qp.is_copying(role) ? grant.backing->mapped_at(grant.offset + offset, bytes)
                                                          : nullptr;
}

// Commits a draft whose payload, if it has one, is the worker's own.
[[gnu::always_inline]] inline Copy commit_frame(Runtime& runtime, QueuePair& qp, const CopyFor& packet, FrameSink& sink,
                                                const wire::Draft& draft, std::span<const uint8_t> payload = {}) {
  if (qp.is_copying(packet.role)) [[unlikely]]
    return commit_behind_copies(runtime, qp, CopyFor(packet), sink, wire::Draft(draft), payload);
  payload.empty() ? sink.commit(draft.frame_bytes) : sink.commit(draft, payload);
  return Copy::kStarted;
}

// Commits a draft with the `bytes` at `offset` in what is granted.
[[gnu::always_inline]] inline Copy commit_granted(Runtime& runtime, QueuePair& qp, const CopyFor& packet,
                                                  FrameSink& sink, const wire::Draft& draft, keys::Action action,
                                                  const keys::Access& access, const keys::Grant& grant, uint64_t offset,
                                                  uint32_t bytes) {
  if (const uint8_t* host = at_hand(qp, packet.role, grant, offset, bytes)) [[likely]] {
    sink.commit(draft, {host, bytes}, packet.role == Stream::kResponder);
    if (grant.backing->is_intact()) [[likely]]
      return Copy::kStarted;
    sink.retract();
  }
  return gather_one(runtime, qp, CopyFor(packet), sink, wire::Draft(draft),
                    {*grant.backing, grant.offset + offset, action, access.key, access.address}, bytes);
}

// Checks all the buffers of a message before any of it is sent.
bool check_sources(Runtime& runtime, const QueuePair& qp, std::span<LocalBuffer> buffers);
// Notes the mappings of buffers that will be filled later. A bad one fails only when data reaches it.
inline void note_destinations(const Runtime& runtime, std::span<LocalBuffer> buffers) {
  for (LocalBuffer& buffer : buffers) buffer.generation = runtime.keys.generation_of(keys::Key(buffer.sge.key));
}

// Both move the bytes at `offset` in the message, which must lie within the buffers, and check each key they use.
// `more` says that the message goes on in another packet.
[[gnu::noinline]] Copy gather_parts(Runtime& runtime, QueuePair& qp, const CopyFor& packet, FrameSink& sink,
                                    const wire::Draft& draft, std::span<LocalBuffer> buffers, uint32_t offset,
                                    uint32_t bytes);
[[gnu::noinline]] Copy scatter_parts(Runtime& runtime, QueuePair& qp, const CopyFor& packet, const keys::Actor& actor,
                                     std::span<LocalBuffer> buffers, uint32_t offset, std::span<const uint8_t> in,
                                     bool more);

inline bool is_in_one(std::span<const LocalBuffer> buffers, uint64_t offset, size_t bytes) {
  return buffers.size() == 1 && offset + bytes <= buffers.front().sge.length;
}

// The same two, with a short cut for one buffer. The first commits a draft with part of a message to send.
[[gnu::always_inline]] inline Copy commit_part(Runtime& runtime, QueuePair& qp, const CopyFor& packet, FrameSink& sink,
                                               const wire::Draft& draft, SendWork& work, uint32_t offset,
                                               uint32_t bytes) {
  if (bytes == 0 || work.is_inline())
    return commit_frame(runtime, qp, packet, sink, draft, {work.inline_data() + (bytes == 0 ? 0 : offset), bytes});
  if (work.wqe.count == 1) [[likely]] {
    LocalBuffer& buffer = work.buffers().front();
    if (const keys::Grant grant = check_buffer(runtime, qp.actor, buffer, 0)) {
      return commit_granted(runtime, qp, packet, sink, draft, keys::Action::kLocalRead,
                            {keys::Key(buffer.sge.key), buffer.sge.address, 0, 0}, grant, offset, bytes);
    }
  }
  return gather_parts(runtime, qp, CopyFor(packet), sink, wire::Draft(draft), work.buffers(), offset, bytes);
}

[[gnu::always_inline]] inline Copy scatter(Runtime& runtime, QueuePair& qp, const CopyFor& packet,
                                           const keys::Actor& actor, std::span<LocalBuffer> buffers, uint32_t offset,
                                           std::span<const uint8_t> in, bool more = false) {
  if (in.empty()) return Copy::kStarted;
  if (is_in_one(buffers, offset, in.size())) [[likely]] {
    const ipc::Sge& sge = buffers.front().sge;
    const keys::Grant grant = check_buffer(runtime, actor, buffers.front(), IBV_ACCESS_LOCAL_WRITE);
    const bool last = !more || offset + in.size() == sge.length;
    if (uint8_t* host = at_hand(qp, packet.role, grant, offset, in.size())) [[likely]] {
      memory::place(host, in.data(), in.size(), last);
      if (grant.backing->is_intact()) [[likely]]
        return Copy::kStarted;
    }
    if (grant) {
      ROCED_ASSERT(grant.backing != nullptr);
      return place_one(
          runtime, qp, CopyFor(packet),
          {*grant.backing, grant.offset + offset, keys::Action::kLocalWrite, keys::Key(sge.key), sge.address}, in,
          last);
    }
  }
  return scatter_parts(runtime, qp, CopyFor(packet), actor, buffers, offset, in, more);
}

}  // namespace roced::transport
