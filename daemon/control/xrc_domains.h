#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <optional>
#include <set>

#include "daemon/control/objects/block_pool.h"
#include "daemon/transport/address_book.h"
#include "daemon/transport/copies/copy_queue.h"
#include "daemon/transport/queues/xrc_srqs.h"
#include "ipc/xrc_messages.h"

namespace roced::control {

class WorkerPool;
class XrcTarget;

// The XRC domains of all clients, and what their receive QPs stand on, since those belong to no one client.
class XrcDomains : transport::EventSink {
 public:
  // The daemon takes a client's word for which file it has, so a file names a domain only among one user's processes.
  struct Name {
    uint32_t device;
    uid_t user;
    uint64_t file_device, inode;

    bool operator<(const Name& other) const {
      return std::tie(device, user, file_device, inode) <
             std::tie(other.device, other.user, other.file_device, other.inode);
    }
  };

  struct Domain {
    transport::XrcDomainId id;
    std::optional<Name> name;
    uint32_t lanes;                                          // of every context that has it open
    std::map<uint32_t, std::weak_ptr<XrcTarget>> targets{};  // by QP number
  };

  // The domain lasts while any client has it open. Throws ipc::Error.
  std::shared_ptr<Domain> open(uint32_t device, uid_t user, uint32_t lanes, const ipc::OpenXrcDomain& request);
  // One whose slot in `srqs` is free.
  uint32_t new_srq_id();

  // The outline of a domain, and of a receive QP, goes with each context that has it open.
  void carry(state::Image& image) { image.carry(last_id_, last_srq_id_); }
  std::shared_ptr<Domain> adopt(const Domain& domain);
  void carry_progress(state::Image& image, const WorkerPool& workers) const;

  transport::XrcSrqs srqs;
  // Each client is charged for the receive QPs that it has open, so these set no limit.
  Quota unlimited{"bytes", UINT64_MAX};
  BlockPool memory{BlockPool::kPrivate, unlimited, unlimited};

 private:
  void raise(ipc::Event /*event*/) override {}

  ipc::CqHeader no_header_{};
  std::map<Name, std::weak_ptr<Domain>> named_;
  std::map<transport::XrcDomainId, std::weak_ptr<Domain>> by_id_;
  uint32_t last_id_ = 0, last_srq_id_ = 0;

 public:
  // A receive QP sends no request, and so uses neither.
  transport::CompletionQueue no_cq{no_header_, nullptr, {}, 0, *this, nullptr};
  const transport::AddressBook no_addresses{};
  // Its requests reach the engines of other contexts. This one only counts the packets that wait.
  transport::CopyEngine no_engine{ipc::kMaxWorkers};
};

}  // namespace roced::control
