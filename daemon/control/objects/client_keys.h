#pragma once

#include "daemon/control/daemon_quotas.h"
#include "daemon/control/objects/handles.h"
#include "daemon/control/shared_keys.h"

namespace roced::control {

// One context's regions and windows. Every failure throws ipc::Error and changes nothing, and whatever revokes a key
// returns only when no worker can still use it.
class ClientKeys {
 public:
  struct Holding {
    keys::Entry* entry;
    std::shared_ptr<Pd> pd;
    std::unique_ptr<memory::Attachment> memory;  // of a region
    std::unique_ptr<keys::FastStorage> storage;  // of a fast region
    Quota::Charge key_charge, segment_charge;
  };

  ClientKeys(SharedKeys& keys, const WorkerPool& workers, DaemonQuotas& quotas, const Handles<Pd>& pds,
             memory::ClientFiles files);
  ClientKeys(const ClientKeys&) = delete;
  ClientKeys& operator=(const ClientKeys&) = delete;
  // The context's QPs must be gone, so that nothing binds meanwhile.
  ~ClientKeys();

  ipc::Handle serve(const ipc::Register& request);
  ipc::Done serve(const ipc::Reregister& request);
  ipc::Handle serve(const ipc::AllocRegion& request);
  ipc::Handle serve(const ipc::AllocWindow& request);
  ipc::Done serve(const ipc::InvalidateKey& request);
  ipc::Done serve(const ipc::FreeKey& request);

  const std::shared_ptr<memory::ClientProcess>& process() const { return address_space_.process(); }
  // By index.
  const std::map<uint32_t, Holding>& holdings() const { return holdings_; }

 private:
  Holding& add(keys::Kind kind, uint32_t pd, uint32_t max_segments = 0);
  std::unique_ptr<memory::Attachment> attach(const ipc::Range& range, uint32_t access);
  Holding& find(uint32_t index);
  keys::Key record(const Holding& holding, keys::Action action, const keys::Span& span = {});
  void expect(keys::Refusal refusal, keys::Key key, keys::Action action);

  SharedKeys& keys_;
  const WorkerPool& workers_;
  const Handles<Pd>& pds_;
  Quota key_count_, fast_segments_;
  memory::AddressSpace address_space_;
  std::map<uint32_t, Holding> holdings_;
};

}  // namespace roced::control
