// Memory regions and memory windows.
#include "lib/objects/regions.h"

#include "ipc/access.h"
#include "ipc/support/uncancellable.h"
#include "lib/check/check.h"
#include "lib/memory/process_maps.h"
#include "lib/objects/domains.h"

// The system's library exports these, but installs no header for them.
extern "C" int ibv_dontfork_range(void* base, size_t size);
extern "C" int ibv_dofork_range(void* base, size_t size);

using namespace roced;
using namespace roced::lib;

namespace {

// An implicit region asks for every address there is.
size_t reach_of(const void* address, size_t length, uint32_t access) {
  constexpr size_t kAddressSpace = 1ULL << 57;
  return (access & IBV_ACCESS_ON_DEMAND) != 0 && address == nullptr && length == SIZE_MAX ? kAddressSpace : length;
}

void reregister(Mr& region, int flags, ibv_pd* pd, void* address, size_t length, uint32_t access) {
  ipc::require(region.fast || (region.memory && !region.device_memory), EOPNOTSUPP,
               "the null region, an imported one and one of device memory cannot be changed");
  const bool new_range = (flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0;
  if ((flags & IBV_REREG_MR_CHANGE_PD) == 0) pd = region.pd;
  if ((flags & IBV_REREG_MR_CHANGE_ACCESS) == 0) access = region.access;
  ipc::require(pd != nullptr && pd->context == region.context, EINVAL, "the new PD is not of this context");
  const bool on_demand = (access & IBV_ACCESS_ON_DEMAND) != 0;
  ipc::require(on_demand == region.is_on_demand(), EOPNOTSUPP, "a region cannot gain or lose on-demand paging");

  Context& context = Context::of(&region);
  const uint64_t iova = new_range ? reinterpret_cast<uint64_t>(address) : region.iova;
  ForkExclusion fork_exclusion;
  const ipc::Uncancellable whole;
  const std::lock_guard lock(context.registering);
  std::unique_ptr<RegionMemory> memory;
  ipc::Reregister request{{}, region.handle, pd->handle, access, new_range ? 1U : 0U, {}};
  if (new_range) {
    fork_exclusion = ForkExclusion(address, length, access);
    memory = std::make_unique<RegionMemory>(context.engine, address, reach_of(address, length, access), access);
    request.range = memory->publish(iova);
  } else if (!on_demand && ipc::is_writable(access) && !ipc::is_writable(region.access) && region.length != 0) {
    const auto start = reinterpret_cast<uintptr_t>(region.addr);
    require_accessible(page_floor(start), page_ceiling(start + region.length), true);
  }
  request.range.iova = iova;
  context.daemon().call(request);

  region.pd = pd;
  region.access = access;
  region.iova = iova;
  if (!new_range) return;
  region.addr = address;
  region.length = length;
  region.fork_exclusion = std::move(fork_exclusion);
  region.memory.swap(memory);
  check::watch(region);
}

// The engine finds the pages wherever the program has them, so prefetching is faulting them in here.
void prefetch(ibv_pd* pd, ibv_advise_mr_advice advice, const ibv_sge& sge) {
  Context& context = Context::of(pd);
  std::unique_lock lock(context.mutex);
  const auto found = context.on_demand_regions.find(sge.lkey);
  ipc::require(found != context.on_demand_regions.end(), EFAULT, "the lkey is not that of an on-demand region");
  const Mr& region = *found->second;
  const bool writing = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
  ipc::require(protection_domain(region.pd) == protection_domain(pd), EPERM, "the region is of another PD");
  ipc::require(!writing || ipc::is_writable(region.access), EPERM, "the region is not writable");
  const uint64_t offset = sge.addr - ipc::base_address(region.access, region.iova);
  ipc::require(offset <= region.length && sge.length <= region.length - offset, EFAULT,
               "the range is outside the region");
  const uintptr_t start = reinterpret_cast<uintptr_t>(region.addr) + offset;
  lock.unlock();
  if (advice == IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT || sge.length == 0) return;
  require_accessible(page_floor(start), page_ceiling(start + sge.length), writing);
}

int advise_mr(ibv_pd* pd, ibv_advise_mr_advice advice, uint32_t flags, ibv_sge* list, uint32_t count) {
  ROCED_MAY_FAIL(ibv_advise_mr, pd, error);
  if (advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT) return fail(EOPNOTSUPP);
  if ((flags & ~IBV_ADVISE_MR_FLAG_FLUSH) != 0) return fail(EINVAL);
  return errno_of([&] {
    for (const ibv_sge& sge : std::span(list, count)) prefetch(pd, advice, sge);
  });
}

ibv_mr* alloc_null_mr(ibv_pd* pd) {
  ROCED_MAY_FAIL(ibv_alloc_null_mr, pd, nullptr);
  return or_null([&] {
    auto region = std::make_shared<Mr>();
    region->length = SIZE_MAX;
    return keep_region(pd, std::move(region),
                       Context::of(pd).daemon().call(ipc::AllocNullRegion{{}, pd->handle}).value);
  });
}

ibv_mw* alloc_mw(ibv_pd* pd, ibv_mw_type type) {
  ROCED_MAY_FAIL(ibv_alloc_mw, pd, nullptr);
  return or_null([&] {
    Context& context = Context::of(pd);
    const uint32_t key = context.daemon().call(ipc::AllocWindow{{}, pd->handle, type}).value;
    return context.keep(std::make_shared<ibv_mw>(ibv_mw{pd->context, pd, key, index_of(key), type}));
  });
}

int dealloc_mw(ibv_mw* window) {
  ROCED_MAY_FAIL(ibv_dealloc_mw, window, error);
  return errno_of([&] {
    Context::of(window).destroy<ipc::FreeKey>(window->handle);
    Context::of(window).forget(window);
  });
}

}  // namespace

ForkExclusion::ForkExclusion(void* address, size_t length, uint32_t access) {
  if ((access & IBV_ACCESS_ON_DEMAND) != 0 || length == 0) return;
  ipc::require(ROCED_SYSTEM(ibv_dontfork_range)(address, length) == 0, EFAULT,
               "the range cannot be kept from children");
  address_ = address;
  length_ = length;
}

ForkExclusion::~ForkExclusion() {
  if (length_ != 0) ROCED_SYSTEM(ibv_dofork_range)(address_, length_);
}

ibv_mr* roced::lib::keep_region(ibv_pd* pd, std::shared_ptr<Mr> region, uint32_t key) {
  region->context = pd->context;
  region->pd = pd;
  region->handle = index_of(key);
  region->lkey = region->rkey = key;
  check::watch(*region);
  Context& context = Context::of(pd);
  if (region->is_on_demand()) {
    const std::lock_guard lock(context.mutex);
    context.on_demand_regions[region->lkey] = region.get();
  }
  return context.keep(std::move(region));
}

ibv_mr* roced::lib::register_region(ibv_pd* pd, void* address, size_t length, uint64_t iova, uint32_t access) {
  return or_null([&] {
    Context& context = Context::of(pd);
    auto region = std::make_shared<Mr>();
    region->addr = address;
    region->length = length;
    region->access = access;
    region->iova = iova;
    region->fork_exclusion = ForkExclusion(address, length, access);
    region->memory = std::make_unique<RegionMemory>(context.engine, address, reach_of(address, length, access), access);

    const ipc::Uncancellable whole;
    const std::lock_guard lock(context.registering);
    const ipc::Handle key = context.daemon().call(ipc::Register{{}, pd->handle, access, region->memory->publish(iova)});
    return keep_region(pd, std::move(region), key.value);
  });
}

void roced::lib::install_key_ops(Context& context) {
  context.advise_mr = advise_mr;
  context.alloc_null_mr = alloc_null_mr;
  context.context.ops.alloc_mw = alloc_mw;
  context.context.ops.dealloc_mw = dealloc_mw;
}

ibv_mr* roced::lib::allocate_fast_region(ibv_pd* pd, uint32_t max_segments) {
  const uint32_t key = Context::of(pd).daemon().call(ipc::AllocRegion{{}, pd->handle, max_segments}).value;
  auto region = std::make_shared<Mr>();
  region->fast = true;
  return keep_region(pd, std::move(region), key);
}

ROCED_EXPORT ibv_mr* ibv_reg_mr(ibv_pd* pd, void* address, size_t length, int access) {
  ROCED_FORWARD(pd, ibv_reg_mr, pd, address, length, access);
  ROCED_MAY_FAIL(ibv_reg_mr, pd, nullptr);
  return register_region(pd, address, length, reinterpret_cast<uint64_t>(address), access);
}

ROCED_EXPORT ibv_mr* ibv_reg_mr_iova(ibv_pd* pd, void* address, size_t length, uint64_t iova, int access) {
  ROCED_FORWARD(pd, ibv_reg_mr_iova, pd, address, length, iova, access);
  ROCED_MAY_FAIL(ibv_reg_mr, pd, nullptr);
  return register_region(pd, address, length, iova, access);
}

ROCED_EXPORT ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* address, size_t length, uint64_t iova, unsigned access) {
  ROCED_FORWARD(pd, ibv_reg_mr_iova2, pd, address, length, iova, access);
  ROCED_MAY_FAIL(ibv_reg_mr, pd, nullptr);
  return register_region(pd, address, length, iova, access);
}

ROCED_EXPORT int ibv_rereg_mr(ibv_mr* region, int flags, ibv_pd* pd, void* address, size_t length, int access) {
  ROCED_FORWARD(region, ibv_rereg_mr, region, flags, pd, address, length, access);
  ROCED_MAY_FAIL(ibv_rereg_mr, region, IBV_REREG_MR_ERR_CMD);
  const bool empty_range = (flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0 && (address == nullptr || length == 0);
  const bool stray_access = access != 0 && (flags & IBV_REREG_MR_CHANGE_ACCESS) == 0;
  if ((flags & ~IBV_REREG_MR_FLAGS_SUPPORTED) != 0 || empty_range || stray_access) {
    return fail(EINVAL, IBV_REREG_MR_ERR_INPUT);
  }
  const int error = errno_of([&] { reregister(*static_cast<Mr*>(region), flags, pd, address, length, access); });
  return error == 0 ? 0 : IBV_REREG_MR_ERR_CMD;
}

ROCED_EXPORT int ibv_dereg_mr(ibv_mr* region) {
  ROCED_FORWARD(region, ibv_dereg_mr, region);
  ROCED_MAY_FAIL(ibv_dereg_mr, region, error);
  return errno_of([&] {
    ipc::require(!static_cast<Mr*>(region)->imported, EOPNOTSUPP,
                 "only the context that made a region can deregister it");
    Context& context = Context::of(region);
    const ipc::Uncancellable whole;
    const std::lock_guard lock(context.registering);
    context.destroy<ipc::FreeKey>(region->handle);
    context.unlist(context.on_demand_regions, region->lkey);
    context.forget(static_cast<Mr*>(region));
  });
}
