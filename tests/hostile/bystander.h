#pragma once

#include <filesystem>
#include <map>

#include "ipc/connection.h"
#include "tests/support/verbs.h"

namespace roced::test {

// The daemon's counts of objects, and its descriptors.
inline std::map<std::string, uint64_t> resource_usage_of(const Daemon& daemon) {
  std::map<std::string, uint64_t> counts;
  for (const std::string kind : {"contexts", "pds", "keys", "channels", "cqs", "qps", "srqs", "cm_ids", "mapped_bytes"})
    counts[kind] = daemon.count("/objects/" + kind);
  // By the time this one is served, the daemon has closed those that ended before it.
  ipc::Connection last(daemon.socket());
  last.call(ipc::QueryPort{});
  const std::filesystem::directory_iterator open("/proc/" + std::to_string(daemon.pid()) + "/fd");
  counts["descriptors"] = std::distance(begin(open), end(open));
  return counts;
}

// A client that behaves, with memory on both paths.
struct Bystander : Link {
  explicit Bystander(const Daemon& on) : Link(on) {}

  // It can move data, and make and revoke a key.
  void check_served() {
    local.fill(++round);
    for (const Buffer& range : {remote, mapped}) {
      REQUIRE(a.run(IBV_WR_RDMA_WRITE, {local.all()}, range.all()) == IBV_WC_SUCCESS);
      CHECK_SAME(range.bytes, local.bytes);
    }
    CHECK(ibv_dereg_mr(target.buffer(kPage).mr) == 0);
  }
  // Nothing has changed its memory since, or raised an event.
  void check_untouched() const {
    for (const Buffer& range : {local, remote, mapped}) CHECK_SAME(range.bytes, pattern(2 * kPage, round));
    CHECK(target.events().empty());
    CHECK(initiator.events().empty());
  }

  uint32_t round = 100;
  const ipc::Fd file = ipc::make_sealed_memory("mapped", 2 * kPage);
  const ipc::Mapping pages = ipc::Mapping::shared(file.get(), 2 * kPage);
  const Buffer mapped = target.adopt(pages.data(), pages.size());
};

}  // namespace roced::test
