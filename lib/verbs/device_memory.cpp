// Device memory. A device made of software has none of its own, so it is a file in memory that the daemon maps too.
#include <sys/stat.h>

#include "ipc/import_messages.h"
#include "lib/objects/regions.h"

using namespace roced;
using namespace roced::lib;

namespace {

struct DeviceMemory : ibv_dm, std::enable_shared_from_this<DeviceMemory> {
  ipc::Fd file;  // kept open, so that a region can hand it to the daemon
  ipc::Mapping bytes;
  size_t length = 0;
  bool imported = false;
};

// Null if the range is not inside.
uint8_t* find_range(ibv_dm* handle, uint64_t offset, size_t length) {
  const auto& memory = *static_cast<DeviceMemory*>(handle);
  return offset <= memory.length && length <= memory.length - offset ? memory.bytes.data() + offset : nullptr;
}

// ConnectX copies only whole 32-bit words, so a program that works here works there.
int copy(void* to, const void* from, uint64_t offset, size_t length) {
  if ((offset | length) % sizeof(uint32_t) != 0) return fail(EINVAL);
  if (to == nullptr || from == nullptr) return fail(EFAULT);
  std::memcpy(to, from, length);
  return 0;
}

std::shared_ptr<DeviceMemory> map_memory(ibv_context* context, uint32_t handle, ipc::Fd file) {
  struct stat status {};
  if (fstat(file.get(), &status) != 0) ipc::throw_errno("fstat");
  auto memory = std::make_shared<DeviceMemory>();
  memory->context = context;
  memory->memcpy_to_dm = [](ibv_dm* to, uint64_t offset, const void* from, size_t length) {
    ROCED_MAY_FAIL(ibv_memcpy_to_dm, to, error);
    return copy(find_range(to, offset, length), from, offset, length);
  };
  memory->memcpy_from_dm = [](void* to, ibv_dm* from, uint64_t offset, size_t length) {
    ROCED_MAY_FAIL(ibv_memcpy_from_dm, from, error);
    return copy(to, find_range(from, offset, length), offset, length);
  };
  memory->comp_mask = IBV_DM_MASK_HANDLE;
  memory->handle = handle;
  memory->length = status.st_size;
  memory->bytes = ipc::Mapping::shared(file.get(), memory->length);
  memory->file = std::move(file);
  return memory;
}

// A forked child cannot reach the daemon through its parent's context, so what it allocates there has no handle.
ibv_dm* allocate(Context& context, size_t length) {
  if (context.inherited())
    return context.keep(map_memory(&context.context, 0, ipc::make_sealed_memory("roced-device-memory", length)));
  std::vector<ipc::Fd> fds;
  const uint32_t handle = context.daemon().call(ipc::AllocDeviceMemory{{}, length}, {}, &fds).value;
  std::shared_ptr<DeviceMemory> memory;
  context.or_destroy<ipc::FreeDeviceMemory>(handle,
                                            [&] { memory = map_memory(&context.context, handle, only_fd(fds)); });
  return context.keep(std::move(memory));
}

// Every allocation starts a page.
ibv_dm* alloc_dm(ibv_context* handle, ibv_alloc_dm_attr* wanted) {
  ROCED_MAY_FAIL(ibv_alloc_dm, handle, nullptr);
  constexpr uint32_t kLogPageBytes = 12;
  if (wanted->comp_mask != 0 || wanted->length == 0 || wanted->length > ipc::kMaxDeviceMemory ||
      wanted->log_align_req > kLogPageBytes) {
    return fail(EINVAL, nullptr);
  }
  return or_null([&] { return allocate(Context::of(handle), wanted->length); });
}

int free_dm(ibv_dm* handle) {
  ROCED_MAY_FAIL(ibv_free_dm, handle, error);
  return errno_of([&] {
    auto* memory = static_cast<DeviceMemory*>(handle);
    ipc::require(!memory->imported, EOPNOTSUPP, "only the context that allocated device memory can free it");
    ipc::require(memory->weak_from_this().use_count() == 1, EBUSY, "a region still uses the device memory");
    Context::of(handle).destroy<ipc::FreeDeviceMemory>(memory->handle);
    Context::of(handle).forget(memory);
  });
}

ibv_mr* reg_dm_mr(ibv_pd* pd, ibv_dm* memory, uint64_t offset, size_t length, unsigned access) {
  ROCED_MAY_FAIL(ibv_reg_dm_mr, pd, nullptr);
  uint8_t* start = memory->context == pd->context ? find_range(memory, offset, length) : nullptr;
  if (start == nullptr || (access & (IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND)) != IBV_ACCESS_ZERO_BASED)
    return fail(EINVAL, nullptr);
  auto* region = static_cast<Mr*>(register_region(pd, start, length, 0, access));
  if (region == nullptr) return nullptr;
  region->addr = nullptr;
  region->device_memory = static_cast<DeviceMemory*>(memory)->shared_from_this();
  return region;
}

}  // namespace

void roced::lib::install_device_memory_ops(Context& context) {
  context.alloc_dm = alloc_dm;
  context.free_dm = free_dm;
  context.reg_dm_mr = reg_dm_mr;
}

ROCED_EXPORT ibv_dm* ibv_import_dm(ibv_context* context, uint32_t handle) {
  ROCED_FORWARD(context, ibv_import_dm, context, handle);
  ROCED_MAY_FAIL(ibv_import_dm, context, nullptr);
  return or_null([&]() -> ibv_dm* {
    std::vector<ipc::Fd> fds;
    Context::of(context).daemon().call(ipc::ImportDeviceMemory{{}, handle}, {}, &fds);
    std::shared_ptr<DeviceMemory> memory = map_memory(context, handle, only_fd(fds));
    memory->imported = true;
    return Context::of(context).keep(std::move(memory));
  });
}

ROCED_EXPORT void ibv_unimport_dm(ibv_dm* memory) {
  ROCED_FORWARD(memory, ibv_unimport_dm, memory);
  Context::of(memory).forget(static_cast<DeviceMemory*>(memory));
}
