#pragma once

#include "daemon/control/daemon_quotas.h"
#include "daemon/control/objects/client_copies.h"
#include "daemon/control/objects/handles.h"
#include "daemon/control/shared_keys.h"

namespace roced::control {

// One context's regions and windows. Every failure throws ipc::Error and changes nothing, and whatever revokes a key
// returns only when no byte can still move through it.
class ClientKeys {
 public:
  struct Holding {
    keys::Entry* entry;
    std::shared_ptr<Pd> pd;
    std::unique_ptr<memory::Attachment> memory;  // of a region
    std::unique_ptr<keys::FastStorage> storage;  // of a fast region
    Quota::Charge key_charge, segment_charge;
  };

  ClientKeys(SharedKeys& keys, ClientCopies& copies, DaemonQuotas& quotas, const Handles<Pd>& pds);
  ClientKeys(const ClientKeys&) = delete;
  ClientKeys& operator=(const ClientKeys&) = delete;
  // The context's QPs must be gone, so that nothing binds meanwhile.
  ~ClientKeys();

  ipc::Handle serve(const ipc::AddPiece& request, int fd) { return {address_space_.add_piece(request, fd) ? 1U : 0U}; }
  ipc::Handle serve(const ipc::Register& request);
  ipc::Done serve(const ipc::Reregister& request);
  ipc::Handle serve(const ipc::AllocRegion& request);
  ipc::Handle serve(const ipc::AllocNullRegion& request);
  ipc::Handle serve(const ipc::AllocWindow& request);
  ipc::Done serve(const ipc::InvalidateKey& request);
  ipc::Done serve(const ipc::FreeKey& request);

  // Readies a PD for other contexts' QPs and regions. Those contexts may end at any time, so no key may depend on
  // another.
  void share(Pd& pd);

  // By index.
  const std::map<uint32_t, Holding>& holdings() const { return holdings_; }

  size_t changeable_count() const { return changeable_.size(); }
  void carry_outline(state::Image& image);
  void carry_progress(state::Image& image) const;

 private:
  Holding& add(keys::Kind kind, uint32_t pd, uint32_t max_segments = 0);
  Holding& find(uint32_t index);
  keys::Key record(const Holding& holding, keys::Action action, const keys::Span& span = {});
  void expect(keys::Refusal refusal, keys::Key key, keys::Action action);

  SharedKeys& keys_;
  ClientCopies& copies_;
  const Handles<Pd>& pds_;
  const ipc::DeviceLimits& limits_;
  Quota key_count_, fast_segments_;
  memory::AddressSpace address_space_;
  std::map<uint32_t, Holding> holdings_;
  std::vector<keys::Entry*> changeable_;  // by workers, as of the last outline
};

}  // namespace roced::control
