#include "daemon/memory/process_memory.h"

#include <linux/capability.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>

#include "daemon/memory/client_process.h"
#include "daemon/memory/protection.h"

namespace roced::memory {
namespace {

bool by_process_id(ClientProcess& client, const Transfer& transfer) {
  const pid_t pid = client.pid.load(std::memory_order_relaxed);
  if (pid == 0) return false;
  uint8_t ignored = 0;
  const std::array<iovec, 2> local{{{&ignored, 1}, {transfer.own, transfer.bytes}}};
  const std::array<iovec, 2> remote{
      {{reinterpret_cast<void*>(client.guard_page), 1}, {reinterpret_cast<void*>(transfer.address), transfer.bytes}}};
  const ssize_t moved =
      (transfer.writing ? process_vm_writev : process_vm_readv)(pid, local.data(), 2, remote.data(), 2, 0);
  if (moved < 0) client.pid = 0;  // it is not allowed, or is no longer the client
  return moved == static_cast<ssize_t>(1 + transfer.bytes);
}

// Not inlined, so that no caller keeps the address of a thread's variable across a change of thread.
[[gnu::noinline]] bool start(const Transfer& transfer) {
  ClientProcess* client = transfer.process.client;
  if (client == nullptr || TransferRunner::current == nullptr) return transfer.run();
  return client->admits_call() && TransferRunner::current->run(transfer);
}

}  // namespace

// Without privileges, the kernel lets the daemon reach only processes that its user could debug anyway.
bool may_use_process_ids() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> sets{};
  return getuid() != 0 && geteuid() != 0 && syscall(SYS_capget, &header, sets.data()) == 0 &&
         (sets[0].permitted | sets[1].permitted) == 0;
}

bool Transfer::run() const {
  if (process.client != nullptr && by_process_id(*process.client, *this)) return true;
  if (process.maps_fd >= 0 && !is_accessible(process.maps_fd, address, address + bytes, writing)) return false;
  const auto offset = static_cast<off_t>(address);
  return (writing ? pwrite(process.memory_fd, own, bytes, offset) : pread(process.memory_fd, own, bytes, offset)) ==
         static_cast<ssize_t>(bytes);
}

bool ProcessMemory::read(uint64_t address, uint8_t* out, size_t bytes) const {
  return start({*this, address, out, bytes, false});
}

bool ProcessMemory::write(uint64_t address, const uint8_t* in, size_t bytes) const {
  return start({*this, address, const_cast<uint8_t*>(in), bytes, true});
}

}  // namespace roced::memory
