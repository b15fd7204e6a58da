#include "daemon/control/objects/client_copies.h"

#include <linux/futex.h>
#include <sys/epoll.h>
#include <sys/syscall.h>

#include "ipc/socket.h"

namespace roced::control {

using namespace std::chrono_literals;

ClientCopies::ClientCopies(const ClientWorkers& workers, BlockPool& rings, BlockPool& scratch, int socket,
                           const ipc::Fd& ended)
    : workers_(workers),
      shared_pool_(rings),
      private_pool_(scratch),
      socket_(socket),
      ended_(ended),
      engine_(std::make_shared<transport::CopyEngine>(workers.lanes())) {
  engine_->on_progress = [&pool = workers.pool()] { pool.notify(); };
}

ClientCopies::~ClientCopies() {
  if (running_)
    workers_.on_each_lane([&](WorkerState state, uint32_t lane) { state.scheduler.close(engine_->queue(lane)); });
}

ipc::Block ClientCopies::serve(const ipc::StartCopyEngine& /*request*/, std::vector<ipc::Fd>& fds) {
  ipc::require(!running_, EPROTO, "the context has a copy engine already");
  const uint32_t lanes = workers_.lanes();
  if (!entries_) entries_.emplace(private_pool_.take_fixed(lanes * transport::CopyQueue::kPrivateBytes));
  if (!rings_) rings_.emplace(shared_pool_.take_fixed(ipc::CopyEngineHeader::bytes_for(lanes)));
  lifeline_ = ipc::make_one_way_socket(fds);
  return rings_->place();
}

transport::CopyEngine* ClientCopies::engine_for(const ipc::Range& range) {
  if (range.region == 0 || !lifeline_) return nullptr;
  if (!running_) start();
  return engine_.get();
}

void ClientCopies::start() {
  auto& header = rings_->as<ipc::CopyEngineHeader>();
  if (header.is_checked == 0) lifeline_watch_.emplace(ended_, lifeline_, epoll_event{EPOLLONESHOT, {.fd = socket_}});
  engine_->wake = [&header] { syscall(SYS_futex, &header.asleep, FUTEX_WAKE, 1); };
  engine_->start(header, entries_->data());
  running_ = true;
}

void ClientCopies::await(transport::CopyEngine& engine, keys::Ticket ticket) const {
  const std::function<bool()> passed = [&] { return engine.passed(ticket); };
  if (passed()) return;
  engine.awaited++;
  for (transport::Time pause = 1ms;
       !workers_.pool().await(passed, pause == 1ms, worker::clock_now() + pause) && !ipc::has_hung_up(socket_);) {
    pause = std::min<transport::Time>(2 * pause, 50ms);
  }
  engine.awaited--;
}

keys::Ticket ClientCopies::await_revocation() const {
  const keys::Ticket ticket = workers_.await_revocation();
  await(*engine_, ticket);
  return ticket;
}

bool ClientCopies::await_briefly(const std::function<bool()>& passed) const {
  engine_->awaited++;
  const bool in_time = workers_.pool().await(passed, true, worker::clock_now() + 100ms);
  engine_->awaited--;
  return in_time;
}

keys::Ticket ClientCopies::await_last_revocation() const {
  const keys::Ticket ticket = workers_.await_revocation();
  await_briefly([&] { return engine_->passed(ticket); });
  return ticket;
}

void ClientCopies::let_posted_work_start(uint32_t lane) {
  if (!running_) return;
  const transport::CopyQueue& queue = engine_->queue(lane);
  if (!queue.oldest.passed(overdue_)) return;
  bool copying = false;
  workers_.change_part(lane, [&] { copying = !queue.empty(); });
  if (!copying) return;
  const keys::Ticket ticket = workers_.pool().await_revocation(WorkerSet().set(workers_.pool().worker_of(lane)));
  if (!await_briefly([&] { return queue.oldest.passed(ticket); })) overdue_ = ticket;
}

ClientCopies::Engines ClientCopies::busy_for(const transport::QueuePair& qp) {
  Engines engines;
  for (const transport::Stream role : {transport::Stream::kResults, transport::Stream::kResponder}) {
    if (qp.has_pending_copies(role)) engines.push_back(qp.stream(role).queue->engine().shared_from_this());
  }
  return engines;
}

void ClientCopies::await_jobs(const Engines& engines) const {
  if (engines.empty()) return;
  const keys::Ticket ticket = workers_.await_revocation();
  for (const auto& engine : engines) await(*engine, ticket);
}

}  // namespace roced::control
