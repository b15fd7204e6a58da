// A QP's use of keys: every byte that it moves passes through here, and every refusal is recorded.
#pragma once

#include <span>

#include "daemon/transport/queue_pair.h"

namespace roced::transport {

[[gnu::noinline]] void record_refusal(Context& context, const QueuePair& qp, keys::Action action, keys::Refusal refusal,
                                      keys::Access access);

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

// Checks all the buffers of a message before any of it is sent.
bool check_sources(Context& context, const QueuePair& qp, std::span<LocalBuffer> buffers);
// Notes the mappings of buffers that will be filled later. A bad one fails only when data reaches it.
void note_destinations(Context& context, const QueuePair& qp, std::span<LocalBuffer> buffers);

// Both move the bytes at `offset` in the message, which must lie within the buffers, and check each key they use.
bool gather(Context& context, const QueuePair& qp, std::span<LocalBuffer> buffers, uint32_t offset,
            std::span<uint8_t> out);
bool scatter(Context& context, const QueuePair& qp, std::span<LocalBuffer> buffers, uint32_t offset,
             std::span<const uint8_t> in);

}  // namespace roced::transport
