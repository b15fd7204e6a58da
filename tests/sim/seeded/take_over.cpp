#include "tests/sim/seeded/take_over.h"

#include "daemon/keys/carry.h"

namespace roced::seeded {
namespace {

std::vector<keys::Entry*> changeable_keys(const World& world) {
  std::vector<keys::Entry*> entries;
  for (const uint32_t index : world.windows_and_fast_regions) {
    if (keys::Entry* entry = world.cluster.table.find(index)) entries.push_back(entry);
  }
  return entries;
}

void carry_world(state::Image& image, World& world) {
  Cluster& cluster = world.cluster;
  for (keys::Entry* entry : changeable_keys(world)) keys::carry_window_or_fast_region(image, cluster.table, *entry);
  for (Device& device : cluster.devices) image.carry(device.cq, device.srq, device.other_srq);
  for (End& end : world.ends) end.worker.scheduler.carry(image, end.core);
  for (Worker& worker : cluster.workers) {
    for (test::SimEngine* engine : {&cluster.engine, &cluster.other_engine})
      worker.scheduler.carry(image, engine->core.queue(worker.runtime.worker));
  }
}

template <class Object, class... Arguments>
void make_anew(Object& object, Arguments&&... arguments) {
  std::destroy_at(&object);
  std::construct_at(&object, std::forward<Arguments>(arguments)...);
}

void wipe(World& world) {
  Cluster& cluster = world.cluster;
  for (keys::Entry* entry : changeable_keys(world)) entry->release_sources();
  for (keys::Entry* entry : changeable_keys(world)) {
    if (entry->fast != nullptr) entry->fast->backing.clear();
    entry->fill({});
    entry->word = 0;
    entry->invalidated = keys::Ticket::kNone;
  }
  for (Device& device : cluster.devices) {
    make_anew(device.cq, device.cq_header, device.cq_memory.data(), device.cq_shape, 0, cluster.events, nullptr);
    make_anew(device.srq, device.srq_shape.view(device.srq_header.data(), device.srq_slots.data()), kPd, 0,
              cluster.events);
    make_anew(device.other_srq,
              Device::kOtherSrqShape.view(device.other_srq_header.data(), device.other_srq_slots.data()), kOtherPd, 0,
              cluster.events);
  }
  cluster.engine.start_afresh();
  cluster.other_engine.start_afresh();
  for (End& end : world.ends) {
    make_anew(end.core, end.rings.data(), end.setup);
    std::memset(end.scratch.data(), 0, transport::Scratch::bytes(Qp::kShape));
  }
  for (Worker& worker : cluster.workers) worker.start_afresh();
  for (End& end : world.ends) {
    end.worker.scheduler.adopt(end.core);
    for (const bool ipv6 : {false, true}) {
      if (end.in_groups) end.worker.scheduler.qps().join(end.core, path_to_group(0, ipv6).route.destination);
    }
  }
}

}  // namespace

void take_over(World& world) {
  world.trace("a new daemon takes over");
  world.note("take-over");
  if (world.cluster.engine.has_jobs()) world.note("take-over with copies under way");
  state::Image saved;
  carry_world(saved, world);
  wipe(world);
  state::Image loaded(saved.file().duplicate(), saved.size(), {});
  carry_world(loaded, world);
  loaded.require_all_loaded();
  for (Worker& worker : world.cluster.workers) worker.scheduler.go_on_after({});
}

}  // namespace roced::seeded
