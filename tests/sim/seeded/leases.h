// Keys that are mapped and killed while traffic flows.
#pragma once

#include "tests/sim/seeded/world.h"

namespace roced::seeded {

// Puts the buffer behind a region, by the seed's route.
void back(World& world, test::SimEngine& engine, memory::Backing& backing, const Buffer& buffer);
uint32_t register_region(World& world, keys::PdId pd, uint32_t access, uint64_t address,
                         const memory::Backing& backing);

// Takes one of the QP's keys a step on: maps it, or begins to kill it.
void change_key(World& world, End& owner);
// Reports the deregistrations that no worker can still be behind.
void finish_deregistrations(World& world);

// One of the owner's leases, for itself or for its peer, or null. Now and then it is dying or dead.
Lease* pick_lease(World& world, End& owner, bool local);
// The work may now fail, because of a lease that it uses.
void endanger(Work& work, const Lease& lease);
// The client has been told that the key is dead, and puts the memory to another use.
void bury(World& world, Lease& lease);

}  // namespace roced::seeded
