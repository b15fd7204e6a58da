#include "daemon/control/xrc_domains.h"

#include <fcntl.h>

#include "daemon/control/device_limits.h"
#include "daemon/control/objects/xrc_target.h"

namespace roced::control {

// The errors are those of Linux.
std::shared_ptr<XrcDomains::Domain> XrcDomains::open(uint32_t device, uid_t user, uint32_t lanes,
                                                     const ipc::OpenXrcDomain& request) {
  const bool creates = (request.flags & O_CREAT) != 0;
  std::optional<Name> name;
  if (request.has_file != 0) name = {device, user, request.file_device, request.inode};
  if (const auto found = name ? named_.find(*name) : named_.end(); found != named_.end()) {
    ipc::require((request.flags & O_EXCL) == 0, EINVAL, "the file has an XRC domain already");
    require_same_lanes(lanes, found->second.lock()->lanes);
    return found->second.lock();
  }
  ipc::require(creates || !name, EAGAIN, "no process of this user has an XRC domain for the file on this device");
  ipc::require(creates, EINVAL, "an XRC domain without a file needs O_CREAT");

  while (++last_id_ == 0 || by_id_.contains(transport::XrcDomainId{last_id_})) {
  }
  return adopt({transport::XrcDomainId{last_id_}, name, lanes});
}

std::shared_ptr<XrcDomains::Domain> XrcDomains::adopt(const Domain& domain) {
  if (const auto known = by_id_.find(domain.id); known != by_id_.end()) return known->second.lock();
  std::shared_ptr<Domain> shared(new Domain(domain), [this](const Domain* last) {
    if (last->name) named_.erase(*last->name);
    by_id_.erase(last->id);
    delete last;
  });
  by_id_.emplace(domain.id, shared);
  if (domain.name) named_.emplace(*domain.name, shared);
  return shared;
}

void XrcDomains::carry_progress(state::Image& image, const WorkerPool& workers) const {
  for (const auto& [id, domain] : by_id_) {
    for (const auto& [number, target] : domain.lock()->targets) {
      worker::ScheduledQp& qp = *target.lock()->qp().state;
      workers.held(workers.worker_of(qp.lane)).scheduler.carry(image, qp);
    }
  }
}

// Number 0 is left out, so that a request whose program forgot to name an SRQ fails.
uint32_t XrcDomains::new_srq_id() {
  while ((++last_srq_id_ & wire::kMask24) == 0 || srqs.occupant(last_srq_id_) != nullptr) {
  }
  return last_srq_id_;
}

}  // namespace roced::control
