#include "lib/objects/event_reader.h"

#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "ipc/connection.h"
#include "ipc/support/uncancellable.h"

namespace roced::lib {

bool EventReader::next(int fd, ipc::Event& event) {
  for (char byte = 0;;) {
    {
      const std::lock_guard lock(mutex_);
      if (!taken_.empty()) {
        const ipc::Uncancellable whole;
        if (taken_.size() == 1) recv(fd, &byte, 1, MSG_DONTWAIT);
        event = taken_.front();
        taken_.pop_front();
        return true;
      }
      const ssize_t size = ipc::receive_one_way(fd, &event, sizeof event, MSG_DONTWAIT);
      if (size == 0) errno = ipc::kDaemonGone;
      if (size >= 0 || errno != EAGAIN) return size == sizeof event;
    }
    // Peeking waits as a read would, but leaves the taking to whoever holds the lock.
    if (ipc::receive_one_way(fd, &byte, 1, MSG_PEEK) < 0) return false;
  }
}

void EventReader::discard(int fd, ipc::Subject subject, uint32_t handle) {
  // A program that never reads its events must not make this grow for ever. Past it, they stay with the daemon, and
  // those of destroyed objects are skipped when they are read.
  constexpr size_t kMostTaken = 16384;
  const ipc::Uncancellable whole;
  const std::lock_guard lock(mutex_);
  int waiting = 0;
  if (ioctl(fd, FIONREAD, &waiting) != 0 || waiting == 0) return;
  std::vector<char> bytes(taken_.size() < kMostTaken ? waiting : 1);
  const ssize_t size = recv(fd, bytes.data(), bytes.size(), MSG_PEEK | MSG_DONTWAIT);
  if (size <= 0) return;
  for (size_t offset = taken_.empty() ? 0 : 1; offset < static_cast<size_t>(size); offset += sizeof(ipc::Event)) {
    std::memcpy(&taken_.emplace_back(), &bytes[offset], sizeof(ipc::Event));
  }
  const auto is_stale = [&](const ipc::Event& event) { return ipc::is_about(event, subject, handle); };
  taken_.erase(std::remove_if(taken_.begin(), taken_.end(), is_stale), taken_.end());
  if (const size_t used = size - (taken_.empty() ? 0 : 1); used != 0) recv(fd, bytes.data(), used, MSG_DONTWAIT);
}

}  // namespace roced::lib
