#pragma once

#include <csignal>
#include <set>

#include "daemon/control/cm_service.h"
#include "daemon/server/descriptor_receiver.h"
#include "daemon/server/listener.h"
#include "daemon/server/requests.h"
#include "daemon/server/take_over.h"

namespace roced::server {

// The control thread's loop. It never waits for a client: one that does not read its replies is dropped. Nor does it
// wait for a worker: each request is a job on its client's strand.
class Server {
 public:
  static constexpr size_t kMaxConnections = control::Protection::kMaxConnections;

  // `stop_signals` must be blocked in every thread.
  Server(control::SharedState& shared, Listener& listener, const sigset_t& stop_signals);

  // Has `run` call `handler` whenever `fd` is readable, until `forget`. Throws ipc::Error.
  void on_readable(int fd, std::function<void()> handler);
  // The same for a handler that waits for workers, which it may do only for a bounded time. Such handlers take turns.
  void on_readable_as_job(int fd, std::function<void()> handler);
  void forget(int fd);

  Daemon daemon() { return {shared_, cm_, clients_}; }

  // Returns when a stop signal has arrived, and the clients' peers have been told. Or it gives the process that has
  // taken over. Then, and after an exception, this one must end without running a destructor.
  std::optional<pid_t> run();

  // Returns how long traffic stood still. `confine` is called once the daemon needs its privileges no more. After an
  // exception, the process must end without running a destructor.
  transport::Time take_over(OtherDaemon& old, const std::function<void()>& confine);

  Introduction introduction;  // for the next daemon

 private:
  bool watch(int fd);
  void accept_client();
  // Why there is no room for a new connection, or nothing.
  std::string no_room_for(const Client& client) const;
  void schedule(Client& client);
  void attend(Client& client);
  void take_deliveries();
  // These return false if the connection is finished.
  bool serve(Client& client, std::optional<ipc::Message> request, int error);
  static bool send_reply(const Client& client, const ipc::Message& reply);
  void finish(Client& client);
  void tear_down(Client& client);
  void close_sockets();
  void follow_ended_engine();
  void shut_down();
  void follow_network();
  void log_refusals();

  // These are in server_take_over.cpp.
  bool serve_next_daemon(Client& client, const ipc::Message& request);
  void finish_jobs();
  // Returns whether the other has taken over.
  bool hand_over(Client& client);
  void pause_and_hand_over(OtherDaemon& next);

  control::SharedState& shared_;
  Listener& listener_;
  ipc::Fd epoll_, signals_;
  control::CmService cm_{shared_.devices, shared_.management};
  DescriptorReceiver descriptor_receiver_;
  control::Clients clients_;
  std::set<int> torn_down_;         // clients of which only the socket is left
  std::optional<int> next_daemon_;  // its socket, once it has asked for the hand-over
  control::Strand chores_;
  std::map<int, std::function<void()>> handlers_;
};

}  // namespace roced::server
