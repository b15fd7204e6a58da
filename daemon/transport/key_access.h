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
inline keys::Grant check_access(Runtime& runtime, const QueuePair& qp, keys::Action action, keys::Access& access) {
  const keys::Grant grant = runtime.keys.check(qp.actor, access);
  if (!grant) [[unlikely]]
    record_refusal(runtime, qp, action, grant.refusal, keys::Access(access));
  access.generation = grant.generation;
  return grant;
}

// Bytes that may be moved on the spot, or none. If there are none, or they turn out not to be intact, take the long
// way, which records why. That starts afresh, so nothing need be kept in registers for it.
struct AtHand {
  explicit operator bool() const { return host != nullptr; }
  bool is_intact() const { return !memory::FileMapping::any_broken() || backing == nullptr || backing->is_intact(); }

  uint8_t* host = nullptr;
  const memory::Backing* backing = nullptr;  // null for the worker's own memory
};

// Those bytes, if they are mapped in one piece.
[[gnu::always_inline]] inline AtHand at_hand(const keys::Grant& grant, uint64_t offset, size_t bytes) {
  if (!grant) return {};
  // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): only a refusal has no backing
  return {grant.backing->mapped_at(grant.offset + offset, bytes), grant.backing};
}

// The same in a message, if it is in one buffer and the stream has nothing that must go first. They lie within it.
[[gnu::always_inline]] inline AtHand at_hand(const Runtime& runtime, const QueuePair& qp, Stream role,
                                             const keys::Actor& actor, std::span<LocalBuffer> buffers, uint32_t offset,
                                             size_t bytes) {
  if (buffers.size() != 1 || qp.is_copying(role)) return {};
  LocalBuffer& buffer = buffers.front();
  const ipc::Sge& sge = buffer.sge;
  ROCED_ASSERT(offset + bytes <= sge.length);
  const uint32_t rights = keys::kLocalUse | (role == Stream::kSources ? 0 : IBV_ACCESS_LOCAL_WRITE);
  const keys::Grant grant =
      runtime.keys.check(actor, {keys::Key(sge.key), sge.address, sge.length, rights, buffer.generation});
  if (grant) buffer.generation = grant.generation;
  return at_hand(grant, offset, bytes);
}

// Commits a draft whose payload, if it has one, is the worker's own.
[[gnu::always_inline]] inline Copy commit_frame(Runtime& runtime, QueuePair& qp, const CopyFor& packet, FrameSink& sink,
                                                const wire::Draft& draft, std::span<const uint8_t> payload = {}) {
  if (qp.is_copying(packet.role)) [[unlikely]]
    return commit_behind_copies(runtime, qp, CopyFor(packet), sink, wire::Draft(draft), payload);
  payload.empty() ? sink.commit(draft.frame_bytes) : sink.commit(draft, payload);
  return Copy::kStarted;
}

// Returns false, with nothing committed, if the long way must be taken.
[[gnu::always_inline]] inline bool commit_at_hand(FrameSink& sink, const wire::Draft& draft, AtHand source,
                                                  uint32_t bytes, bool rising) {
  if (!source) [[unlikely]]
    return false;
  sink.commit(draft, {source.host, bytes}, rising);
  if (source.is_intact()) [[likely]]
    return true;
  sink.retract();
  return false;
}

// The same for bytes that are to be placed, as by memory::place.
[[gnu::always_inline]] inline bool place_at_hand(AtHand target, std::span<const uint8_t> bytes, bool last) {
  if (!target) [[unlikely]]
    return false;
  memory::place(target.host, bytes.data(), bytes.size(), last);
  return target.is_intact();
}

// Checks all the buffers of a message before any of it is sent.
bool check_sources(Runtime& runtime, const QueuePair& qp, std::span<LocalBuffer> buffers);
// Notes the mappings of buffers that will be filled later. A bad one fails only when data reaches it.
inline void note_destinations(const Runtime& runtime, std::span<LocalBuffer> buffers) {
  for (LocalBuffer& buffer : buffers) buffer.generation = runtime.keys.generation_of(keys::Key(buffer.sge.key));
}

// Both move the bytes at `offset` in the message, which must lie within the buffers, and check each key they use.
// `more` says that the message goes on in another packet.
[[gnu::noinline]] Copy gather_work(Runtime& runtime, QueuePair& qp, const CopyFor& packet, FrameSink& sink,
                                   const wire::Draft& draft, SendWork& work, uint32_t offset, uint32_t bytes);
[[gnu::noinline]] Copy scatter_parts(Runtime& runtime, QueuePair& qp, const CopyFor& packet, const keys::Actor& actor,
                                     std::span<LocalBuffer> buffers, uint32_t offset, std::span<const uint8_t> in,
                                     bool more);

// As the second, by the short way if it can.
[[gnu::always_inline]] inline Copy scatter(Runtime& runtime, QueuePair& qp, const CopyFor& packet,
                                           const keys::Actor& actor, std::span<LocalBuffer> buffers, uint32_t offset,
                                           std::span<const uint8_t> in, bool more) {
  if (in.empty() || place_at_hand(at_hand(runtime, qp, packet.role, actor, buffers, offset, in.size()), in,
                                  !more || offset + in.size() == buffers.front().sge.length)) [[likely]] {
    return Copy::kStarted;
  }
  return scatter_parts(runtime, qp, CopyFor(packet), keys::Actor(actor), buffers, offset, in, more);
}

// The short way for `gather_work`. Returns false if that must be called.
[[gnu::always_inline]] inline bool commit_part_at_hand(const Runtime& runtime, const QueuePair& qp, FrameSink& sink,
                                                       const wire::Draft& draft, SendWork& work, uint32_t offset,
                                                       uint32_t bytes) {
  if (qp.is_copying(Stream::kSources)) return false;
  if (bytes == 0) {
    sink.commit(draft.frame_bytes);
    return true;
  }
  const AtHand source = work.is_inline()
                            ? AtHand{work.inline_data() + offset}
                            : at_hand(runtime, qp, Stream::kSources, qp.actor, work.buffers(), offset, bytes);
  return commit_at_hand(sink, draft, source, bytes, false);
}

}  // namespace roced::transport
