#pragma once

#include <deque>

#include "daemon/cm/host.h"
#include "daemon/control/management.h"
#include "daemon/net/network.h"
#include "daemon/state/image.h"

namespace roced::control {

// The connection manager's datagrams on their way out. They leave a few at a time, so that the end of a client with
// thousands of connections neither holds up other clients nor overruns a peer, and they wait for their next hop to be
// found. One that finds no room is dropped, like one lost on the wire.
class CmOutbox {
 public:
  CmOutbox(net::Network& network, Management& management) : network_(network), management_(management) {}

  // 0, having filled in `path`, or why there is none.
  int find_path(const cm::PeerPath& peer_path, transport::Path& path);
  void add(const cm::PeerPath& peer_path, const cm::Mad& mad, cm::Time now);
  // Returns when it should be called again.
  cm::Time flush(cm::Time now);

  bool has_ready() const { return !ready_.empty(); }
  uint64_t dropped() const { return dropped_; }

  void carry(state::Image& image) { image.carry(ready_, waiting_, dropped_); }

 private:
  struct PendingMad {
    cm::PeerPath peer_path;
    cm::Mad mad;
    cm::Time added;
  };

  void post(const PendingMad& pending, cm::Time now);

  net::Network& network_;
  Management& management_;
  std::deque<PendingMad> ready_, waiting_;
  cm::Time next_retry_{};
  uint64_t dropped_ = 0;
};

}  // namespace roced::control
