#include "daemon/cm/ports.h"

#include <algorithm>

#include "daemon/cm/addresses.h"
#include "daemon/cm/mad.h"
#include "ipc/support/error.h"

namespace roced::cm {
namespace {

bool covers(const Ports::Binding& binding, const wire::Gid& ip) {
  if (!is_wildcard(binding.ip)) return binding.ip == ip;
  return binding.ip.is_ipv4() == ip.is_ipv4() || (!binding.ip.is_ipv4() && !binding.one_family);
}

template <class Bindings, class Test>
auto* find_binding(Bindings& bindings, uint64_t service, Test test) {
  const auto [first, last] = bindings.equal_range(service);
  const auto found = std::find_if(first, last, [&](const auto& entry) { return test(entry.second); });
  return found == last ? nullptr : &found->second;
}

}  // namespace

// The rules and the two errors are Linux's.
void Ports::require_free(uint64_t service, const Binding& wanted) const {
  const Binding* rival = find_binding(bindings_, service, [&](const Binding& held) {
    const bool shared = held.shareable && wanted.shareable && !held.listening && !wanted.listening;
    const bool apart = held.one_family && wanted.one_family && held.ip.is_ipv4() != wanted.ip.is_ipv4();
    return held.id != wanted.id && !shared && !apart && (!held.of_device || !wanted.of_device || held.ip == wanted.ip);
  });
  if (rival == nullptr) return;
  throw ipc::Error(rival->of_device && wanted.of_device ? EADDRINUSE : EADDRNOTAVAIL, "another id has that port");
}

uint16_t Ports::bind(uint16_t space, uint16_t port, const Binding& binding) {
  constexpr uint32_t kRange = kLastEphemeral - kFirstEphemeral + 1;
  if (port != 0) require_free(service_id(space, port), binding);
  for (uint32_t tries = 0; port == 0; tries++) {
    ipc::require(tries < kRange, EADDRNOTAVAIL, "every ephemeral port is taken");
    const uint16_t candidate = kFirstEphemeral + next_++ % kRange;
    if (!bindings_.contains(service_id(space, candidate))) port = candidate;
  }
  bindings_.emplace(service_id(space, port), binding);
  return port;
}

void Ports::change(uint16_t space, uint16_t port, const Binding& wanted) {
  const uint64_t service = service_id(space, port);
  require_free(service, wanted);
  *find_binding(bindings_, service, [&](const Binding& held) { return held.id == wanted.id; }) = wanted;
}

void Ports::release(uint16_t space, uint16_t port, uint32_t id) {
  const auto [first, last] = bindings_.equal_range(service_id(space, port));
  bindings_.erase(std::find_if(first, last, [&](const auto& entry) { return entry.second.id == id; }));
}

std::optional<uint32_t> Ports::listener(uint64_t service, const wire::Gid& destination) const {
  const Binding* binding = find_binding(
      bindings_, service, [&](const Binding& held) { return held.listening && covers(held, destination); });
  return binding != nullptr ? std::optional(binding->id) : std::nullopt;
}

bool Ports::is_bound(uint64_t service, const wire::Gid& destination) const {
  return find_binding(bindings_, service, [&](const Binding& held) { return covers(held, destination); }) != nullptr;
}

}  // namespace roced::cm
