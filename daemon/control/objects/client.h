#pragma once

#include <sys/socket.h>

#include "daemon/control/objects/client_device_memory.h"
#include "daemon/control/objects/client_keys.h"
#include "daemon/control/objects/client_qps.h"
#include "daemon/control/objects/client_xrc.h"
#include "daemon/control/shared_state.h"

namespace roced::observe {
class Capture;
}

namespace roced::control {

struct FileId {
  // Throws ipc::Error.
  static FileId of(int fd);
  bool operator==(const FileId&) const = default;

  uint64_t device, inode;
};

struct Client;

// Everything that one ibv_context owns. Destroying it frees them all, QPs first.
struct DeviceContext : ClientBase {
  DeviceContext(SharedState& owner, const net::Device& opened, const Client& client, Fds& fds);
  // Loads what ClientBase::save has saved.
  DeviceContext(SharedState& owner, const net::Device& opened, const Client& client, bool privileged,
                state::Image& image);
  DeviceContext(const DeviceContext&) = delete;
  DeviceContext& operator=(const DeviceContext&) = delete;
  ~DeviceContext();

  ClientKeys keys;
  ClientCqs cqs{*this};
  ClientSrqs srqs{*this};
  ClientAddresses addresses{*this};
  ClientQps qps;
  ClientXrc xrc;
  ClientDeviceMemory device_memory{*this};
  FileId family = FileId::of(rings.file().get());  // of the cmd_fd, which an imported context takes over: see imports.h
};

// One connection to the control socket.
struct Client {
  ipc::Fd socket;
  ucred peer{};
  uint32_t lanes = 0;  // the number of workers that its greeting named; 0 until then
  std::unique_ptr<DeviceContext> context = nullptr;
  std::shared_ptr<observe::Capture> capture = nullptr;  // ends with the connection
  Strand strand{};                                      // only its jobs may change `context` and `capture`
  bool paths_outdated = false;                          // a job to find them again has yet to begin
  bool receiving_descriptors = false;
  int carried_as = -1;    // its socket in the daemon that last saved it
  bool finished = false;  // it gets no more replies

  bool is_privileged() const { return peer.uid == 0 || peer.uid == geteuid(); }
};

// Made printable. Empty if the daemon cannot see the process.
std::string process_name(const Client& client);

using Clients = std::map<int, Client>;  // by socket

class CmService;

// What a request can reach.
struct Daemon {
  SharedState& shared;
  CmService& cm;
  Clients& clients;

  const RuleBook::Process& process_of(const Client& client) const;
  // For each client that has a context, whose strand stands still meanwhile. See Strands::Visit.
  void visit_contexts(const std::function<void(const Client&)>& visit) const;
  // Tells the device's clients, and keeps their paths true.
  void follow(const net::Network::Change& change) const;
};

}  // namespace roced::control
