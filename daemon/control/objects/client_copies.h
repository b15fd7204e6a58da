#pragma once

#include <boost/container/static_vector.hpp>

#include "daemon/control/objects/block_pool.h"
#include "daemon/control/objects/client_workers.h"
#include "ipc/support/epoll_watch.h"

namespace roced::control {

// One context's copy engine, as the control thread sees it: its rings, and waiting for the jobs in them.
//
// An engine may be slow for any time, so a wait holds up only this client's strand, and ends if the client hangs up.
class ClientCopies {
 public:
  using Engines = boost::container::static_vector<std::shared_ptr<transport::CopyEngine>, transport::kStreams>;

  // When the engine ends, the epoll set `ended` reports it with the client's `socket` as its data.
  ClientCopies(const ClientWorkers& workers, BlockPool& rings, BlockPool& scratch, int socket, const ipc::Fd& ended);
  ClientCopies(const ClientCopies&) = delete;
  ClientCopies& operator=(const ClientCopies&) = delete;
  // The context's keys must be dead.
  ~ClientCopies();

  // It may be repeated until the engine runs. Throws ipc::Error.
  ipc::Block serve(const ipc::StartCopyEngine& request, std::vector<ipc::Fd>& fds);

  transport::CopyEngine& engine() const { return *engine_; }
  // Null unless the range says that the engine runs. From then on the context ends if the engine does. Throws
  // ipc::Error.
  transport::CopyEngine* engine_for(const ipc::Range& range);

  // Returns once no byte can move through any key of the context that was revoked before the call.
  keys::Ticket await_revocation() const;
  // The same for a context that is ending, but it gives the engine only a moment, for the sake of the ACKs that wait
  // for it. The library waits for the rest.
  keys::Ticket await_last_revocation() const;

  // Gives requests that were posted to that lane's QPs time to get their bytes, as they would on a NIC, before a call
  // that ends a QP or counts completions. It gives the engine only a moment, and none while that is still behind.
  void let_posted_work_start(uint32_t lane);

  // On the QP's worker: the engines that have jobs of it. With an imported PD they may be other contexts'.
  static Engines busy_for(const transport::QueuePair& qp);
  void await_jobs(const Engines& engines) const;

  void carry_outline(state::Image& image);
  // After that of every QP.
  void carry_progress(state::Image& image) const;

 private:
  void start();
  void await(transport::CopyEngine& engine, keys::Ticket ticket) const;
  bool await_briefly(const std::function<bool()>& passed) const;

  const ClientWorkers& workers_;
  BlockPool &shared_pool_, &private_pool_;
  const int socket_;
  const ipc::Fd& ended_;
  std::optional<BlockPool::Block> rings_, entries_;
  ipc::Fd lifeline_;
  std::optional<ipc::EpollWatch> lifeline_watch_;
  bool running_ = false;
  keys::Ticket overdue_ = keys::Ticket::kNone;
  const std::shared_ptr<transport::CopyEngine> engine_;
};

}  // namespace roced::control
