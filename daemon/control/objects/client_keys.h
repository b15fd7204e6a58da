#pragma once

#include "daemon/control/daemon_quotas.h"
#include "daemon/control/objects/block_pool.h"
#include "daemon/control/objects/client_workers.h"
#include "daemon/control/objects/handles.h"
#include "daemon/control/shared_keys.h"

namespace roced::control {

// One context's regions and windows. Every failure throws ipc::Error and changes nothing, and whatever revokes a key
// returns only when no worker can still use it.
class ClientKeys {
 public:
  struct RegionMemory {
    std::optional<BlockPool::Block> state;
    std::unique_ptr<memory::Attachment> attachment;
  };

  struct Holding {
    keys::Entry* entry;
    std::shared_ptr<Pd> pd;
    std::unique_ptr<RegionMemory> memory;        // of a region
    std::unique_ptr<keys::FastStorage> storage;  // of a fast region
    Quota::Charge key_charge, segment_charge;
  };

  ClientKeys(SharedKeys& keys, const ClientWorkers& workers, DaemonQuotas& quotas, const Handles<Pd>& pds,
             BlockPool& rings, memory::ClientFiles files);
  ClientKeys(const ClientKeys&) = delete;
  ClientKeys& operator=(const ClientKeys&) = delete;
  // The context's QPs must be gone, so that nothing binds meanwhile.
  ~ClientKeys();

  ipc::Handle serve(const ipc::AddPiece& request, int fd) { return {address_space_.add_piece(request, fd) ? 1U : 0U}; }
  ipc::Registered serve(const ipc::Register& request);
  ipc::Registered serve(const ipc::Reregister& request);
  ipc::Handle serve(const ipc::AllocRegion& request);
  ipc::Handle serve(const ipc::AllocNullRegion& request);
  ipc::Handle serve(const ipc::AllocWindow& request);
  ipc::Done serve(const ipc::InvalidateKey& request);
  ipc::Done serve(const ipc::FreeKey& request);

  // Readies a PD for other contexts' QPs and regions. Those contexts may end at any time, so no key may pin another,
  // and their completions say nothing to this context's library, so it copies no bytes.
  void share(Pd& pd);

  ipc::Block scatter_rings() const { return scatter_rings_.place(); }
  const std::shared_ptr<memory::ClientProcess>& process() const { return address_space_.process(); }
  // By index.
  const std::map<uint32_t, Holding>& holdings() const { return holdings_; }

 private:
  Holding& add(keys::Kind kind, uint32_t pd, uint32_t max_segments = 0);
  std::unique_ptr<RegionMemory> attach(const ipc::Range& range, uint32_t access);
  void release(std::unique_ptr<RegionMemory> memory);
  Holding& find(uint32_t index);
  keys::Key record(const Holding& holding, keys::Action action, const keys::Span& span = {});
  void expect(keys::Refusal refusal, keys::Key key, keys::Action action);

  SharedKeys& keys_;
  const ClientWorkers& workers_;
  const Handles<Pd>& pds_;
  BlockPool& rings_;
  Quota key_count_, fast_segments_;
  std::optional<BlockPool::Block> last_freed_state_;  // the library writes to it until it has seen the reply
  const BlockPool::Block scatter_rings_;
  memory::AddressSpace address_space_;
  std::map<uint32_t, Holding> holdings_;
};

}  // namespace roced::control
