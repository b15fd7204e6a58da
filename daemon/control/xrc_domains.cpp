#include "daemon/control/xrc_domains.h"

#include <fcntl.h>

namespace roced::control {

// The errors are those of Linux.
std::shared_ptr<XrcDomains::Domain> XrcDomains::open(uint32_t device, uid_t user, const ipc::OpenXrcDomain& request) {
  const bool creates = (request.flags & O_CREAT) != 0;
  std::optional<Name> name;
  if (request.has_file != 0) name = {device, user, request.file_device, request.inode};
  if (const auto found = name ? named_.find(*name) : named_.end(); found != named_.end()) {
    ipc::require((request.flags & O_EXCL) == 0, EINVAL, "the file has an XRC domain already");
    return found->second.lock();
  }
  ipc::require(creates || !name, EAGAIN, "no process of this user has an XRC domain for the file on this device");
  ipc::require(creates, EINVAL, "an XRC domain without a file needs O_CREAT");

  while (++last_id_ == 0 || !ids_.insert(transport::XrcDomainId{last_id_}).second) {
  }
  std::shared_ptr<Domain> domain(new Domain{transport::XrcDomainId{last_id_}, name}, [this](const Domain* last) {
    if (last->name) named_.erase(*last->name);
    ids_.erase(last->id);
    delete last;
  });
  if (name) named_.emplace(*name, domain);
  return domain;
}

// Number 0 is left out, so that a request whose program forgot to name an SRQ fails.
uint32_t XrcDomains::new_srq_id() {
  while ((++last_srq_id_ & wire::kMask24) == 0 || srqs.occupant(last_srq_id_) != nullptr) {
  }
  return last_srq_id_;
}

}  // namespace roced::control
