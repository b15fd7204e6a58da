#include "daemon/net/ip/neighbours.h"

#include "daemon/net/address.h"
#include "ipc/support/error.h"

namespace roced::net {

wire::Mac Neighbours::find(const wire::Gid& address) {
  auto found = entries_.find(address);
  if (found == entries_.end()) {
    ipc::require(entries_.size() < kCapacity, ENOBUFS, "the port has its limit of 16384 neighbours");
    found = entries_.emplace(address, Entry{solicit_(address)}).first;
  }
  Entry& entry = found->second;
  entry.used = true;
  if (entry.mac) return *entry.mac;
  if (entry.age < kLookupTicks) throw ipc::Error(EINPROGRESS, "looking for " + to_text(address));
  throw ipc::Error(EHOSTUNREACH,
                   to_text(address) + " does not answer " + (address.is_ipv4() ? "ARP" : "neighbour discovery"));
}

void Neighbours::learn(const wire::Gid& address, const wire::Mac& mac, bool expected) {
  if (is_group(mac)) return;
  if (const auto found = entries_.find(address); found != entries_.end()) {
    changed_ |= std::exchange(found->second.mac, mac) != mac;
  } else if (expected && entries_.size() < kCapacity / 2) {  // so that strangers cannot fill the table
    entries_.emplace(address, Entry{.mac = mac, .used = false});
  }
}

void Neighbours::doubt(const wire::Gid& address) {
  const auto found = entries_.find(address);
  if (found == entries_.end() || !found->second.mac) return;
  entries_.erase(found);
  changed_ = true;
}

void Neighbours::doubt_all() {
  entries_.clear();
  changed_ = true;
}

void Neighbours::tick() {
  for (auto at = entries_.begin(); at != entries_.end();) {
    Entry& entry = at->second;
    if (!entry.mac && ++entry.age < kLookupTicks && entry.age % kTicksPerSecond == 0) {
      entry.mac = solicit_(at->first);
      changed_ |= entry.mac.has_value();
    }
    const bool lapsed = !entry.mac && entry.age >= kLookupTicks + kTicksPerSecond;
    searches_lapsed_ |= lapsed;
    at = lapsed ? entries_.erase(at) : std::next(at);
  }
  if (++ticks_ % kSweep == 0) sweep();
}

// RoCE traffic confirms nothing to ARP, so a neighbour that changed its address in silence is noticed only here.
void Neighbours::sweep() {
  changed_ |= std::exchange(searches_lapsed_, false) || !entries_.empty();
  std::erase_if(entries_, [](const auto& item) { return !item.second.used; });
  for (auto& [address, entry] : entries_) {
    entry.used = false;
    if (const std::optional<wire::Mac> mac = solicit_(address)) entry.mac = mac;
  }
}

bool Neighbours::take_change() { return std::exchange(changed_, false); }

}  // namespace roced::net
