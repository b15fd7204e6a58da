// What the clients post, sound and flawed, each with what may become of it.
#pragma once

#include "tests/sim/seeded/world.h"

namespace roced::seeded {

bool can_post(End& end);
// The record of the next request, which must then be posted.
Work& new_work(World& world, End& end, Op op);
// Fills in what the record says, and posts. `body` is the SGEs or the inline data.
void post(World& world, Work& work, ipc::SendWqe wqe, std::span<const std::byte> body = {});

// Posts some operation that moves data.
void post_transfer(World& world, End& end);
// Posts a send-with-invalidate or read-with-invalidate that ends the lease.
void post_invalidating_transfer(World& world, End& end, Op op, Lease& lease);
// Posts up to `count` receives to the QP, or to its SRQ.
void post_receives(World& world, End& end, uint32_t count);

}  // namespace roced::seeded
