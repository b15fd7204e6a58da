// What rules and traces need to know of a frame.
#pragma once

#include <memory>
#include <vector>

#include "daemon/wire/numbers.h"
#include "ipc/rules.h"
#include "ipc/trace.h"

namespace roced::worker {

struct FrameFacts {
  // The frame need not be sound.
  explicit FrameFacts(std::span<const uint8_t> frame);

  ipc::TraceEvent event(ipc::TraceKind as, uint32_t link) const;

  ipc::FrameKind kind = ipc::FrameKind::kOther;
  uint32_t destination = 0, source = 0, psn = 0, bytes;  // only a datagram has a source
};

// A rule about frames, which all workers share.
class FrameRule {
 public:
  // Throws ipc::Error.
  explicit FrameRule(const ipc::Rule& given);

  // For a rule that names a process or a QP: the frames to that peer, or the datagrams from that QP, are its.
  void include(uint32_t qpn) { senders()[qpn / 8] |= 1U << qpn % 8; }
  // Counts the frame if it matches, and returns whether the rule fires.
  bool fires_on(const FrameFacts& frame);
  uint64_t matched() const { return matched_; }
  uint64_t fired() const { return std::min<uint64_t>(due_, rule.times); }

  const ipc::Rule rule;

 private:
  std::atomic<uint8_t>* senders() const { return reinterpret_cast<std::atomic<uint8_t>*>(senders_.data()); }

  ipc::Mapping senders_;  // a bit for each QP number, unless the rule is for all
  std::atomic<uint64_t> matched_ = 0, due_ = 0;
};

using FrameRules = std::vector<std::shared_ptr<FrameRule>>;

}  // namespace roced::worker
