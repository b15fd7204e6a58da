#include "daemon/control/objects/client_keys.h"

#include "daemon/keys/binding.h"
#include "daemon/keys/explain.h"
#include "daemon/keys/registration.h"

namespace roced::control {
namespace {

using ipc::require;
using keys::Action;
using keys::Kind;
using keys::Refusal;

[[noreturn]] void throw_refusal(Refusal refusal) {
  const int error = refusal == Refusal::kInUse ? EBUSY : refusal == Refusal::kUnsupportedAccess ? EOPNOTSUPP : EINVAL;
  throw ipc::Error(error, std::string(keys::reason_text(refusal)));
}

keys::Span checked_span(uint32_t access, uint64_t iova, const memory::Backing& backing) {
  if (const Refusal refusal = keys::check_region(access, iova, backing.length()); refusal != Refusal::kNone) {
    throw_refusal(refusal);
  }
  return keys::region_span(access, iova, backing);
}

}  // namespace

ClientKeys::ClientKeys(SharedKeys& keys, ClientCopies& copies, DaemonQuotas& quotas, const Handles<Pd>& pds)
    : keys_(keys),
      copies_(copies),
      pds_(pds),
      limits_(quotas.limits),
      key_count_(quotas.key_count, quotas.per_client.keys),
      fast_segments_(quotas.fast_segments, 1U << 22),
      address_space_(quotas.mapped, quotas.per_client.mapped_bytes) {}

ClientKeys::~ClientKeys() {
  // Each kind can depend on only those after it.
  for (const Kind kind : {Kind::kWindow2, Kind::kWindow1, Kind::kFastRegion, Kind::kRegion}) {
    for (auto& [index, holding] : holdings_) {
      if (holding.entry->kind != kind) continue;
      keys::close(keys_.table, *holding.entry);
      record(holding, Action::kFree);
    }
  }
  const keys::Ticket ticket = copies_.await_last_revocation();
  for (auto& [index, holding] : holdings_) keys_.table.recycle(*holding.entry, ticket);
}

ClientKeys::Holding& ClientKeys::add(Kind kind, uint32_t pd, uint32_t max_segments) {
  Holding holding{nullptr, pds_.at(pd), nullptr, nullptr, key_count_.take(), fast_segments_.take(max_segments)};
  require(kind == Kind::kRegion || !holding.pd->root().shared, EOPNOTSUPP,
          "a PD that has been imported can have no windows or fast regions");
  if (kind == Kind::kFastRegion) holding.storage = std::make_unique<keys::FastStorage>(max_segments);
  holding.entry = keys_.table.add(kind, holding.pd->id, holding.storage.get());
  require(holding.entry != nullptr, ENOMEM, "the key table is full");
  const uint32_t index = holding.entry->index;
  return holdings_.emplace(index, std::move(holding)).first->second;
}

ClientKeys::Holding& ClientKeys::find(uint32_t index) {
  const auto found = holdings_.find(index);
  require(found != holdings_.end(), ENOENT, "there is no such region or window");
  return found->second;
}

keys::Key ClientKeys::record(const Holding& holding, Action action, const keys::Span& span) {
  const keys::Key key = keys::key_of(*holding.entry);
  keys_.events.done({.time = worker::clock_now(),
                     .key = key,
                     .action = action,
                     .window = is_window(holding.entry->kind),
                     .rights = span.rights,
                     .address = span.base,
                     .length = span.length});
  return key;
}

void ClientKeys::expect(Refusal refusal, keys::Key key, Action action) {
  if (refusal == Refusal::kNone) return;
  keys_.events.refused({.time = worker::clock_now(), .key = key, .action = action, .refusal = refusal});
  throw_refusal(refusal);
}

ipc::Handle ClientKeys::serve(const ipc::Register& request) {
  auto memory = address_space_.attach(request.range, copies_.engine_for(request.range));
  check_range(limits_, request.access, request.range);
  const keys::Span span = checked_span(request.access, request.range.iova, memory->backing);
  Holding& holding = add(Kind::kRegion, request.pd);
  holding.memory = std::move(memory);
  keys::change_region(*holding.entry, holding.pd->id, span);
  return {record(holding, Action::kRegister, span).value()};
}

ipc::Done ClientKeys::serve(const ipc::Reregister& request) {
  Holding& holding = find(request.handle);
  const keys::Key key = keys::key_of(*holding.entry);
  expect(holding.entry->kind == Kind::kRegion ? Refusal::kNone : Refusal::kWrongKind, key, Action::kReregister);
  std::shared_ptr<Pd> pd = pds_.at(request.pd);
  auto memory =
      request.has_range != 0 ? address_space_.attach(request.range, copies_.engine_for(request.range)) : nullptr;
  if (memory) check_range(limits_, request.access, request.range);
  const memory::Backing& backing = (memory ? memory : holding.memory)->backing;
  const keys::Span span = checked_span(request.access, request.range.iova, backing);

  expect(keys::change_region(*holding.entry, pd->id, span), key, Action::kReregister);
  record(holding, Action::kReregister, span);
  copies_.await_revocation();
  holding.pd = std::move(pd);
  if (memory) holding.memory = std::move(memory);
  return {};
}

void ClientKeys::share(Pd& pd) {
  if (pd.shared) return;
  for (const auto& [index, holding] : holdings_) {
    require(holding.pd->id != pd.id || holding.entry->kind == Kind::kRegion, EOPNOTSUPP,
            "a PD with windows or fast regions cannot be imported");
  }
  pd.shared = true;
}

ipc::Handle ClientKeys::serve(const ipc::AllocRegion& request) {
  require(request.max_segments >= 1 && request.max_segments <= ipc::kMaxFastSegments, EINVAL,
          "a fast region holds from 1 to 512 list entries");
  return {record(add(Kind::kFastRegion, request.pd, request.max_segments), Action::kAllocate).value()};
}

ipc::Handle ClientKeys::serve(const ipc::AllocNullRegion& request) {
  auto memory = std::make_unique<memory::Attachment>();
  memory->backing.append_null(UINT64_MAX);
  const keys::Span span = checked_span(IBV_ACCESS_LOCAL_WRITE, 0, memory->backing);
  Holding& holding = add(Kind::kRegion, request.pd);
  holding.memory = std::move(memory);
  keys::change_region(*holding.entry, holding.pd->id, span);
  return {record(holding, Action::kRegister, span).value()};
}

ipc::Handle ClientKeys::serve(const ipc::AllocWindow& request) {
  require_feature(limits_, ipc::kWindows);
  require(request.type == IBV_MW_TYPE_1 || request.type == IBV_MW_TYPE_2, EINVAL, "a window has type 1 or 2");
  const Kind kind = request.type == IBV_MW_TYPE_1 ? Kind::kWindow1 : Kind::kWindow2;
  return {record(add(kind, request.pd), Action::kAllocate).value()};
}

ipc::Done ClientKeys::serve(const ipc::InvalidateKey& request) {
  const keys::Key key(request.key);
  const Holding& holding = find(key.index());
  const keys::Outcome outcome =
      keys::invalidate(keys_.table, {holding.pd->id, keys::QpId::kNone}, key, keys::Origin::kLocal);
  if (outcome.refusal != Refusal::kNone) throw_refusal(outcome.refusal);
  record(holding, Action::kControlInvalidate);
  copies_.await_revocation();
  return {};
}

ipc::Done ClientKeys::serve(const ipc::FreeKey& request) {
  Holding& holding = find(request.handle);
  expect(keys::close(keys_.table, *holding.entry), keys::key_of(*holding.entry), Action::kFree);
  record(holding, Action::kFree);
  const keys::Ticket ticket = copies_.await_revocation();
  keys_.table.recycle(*holding.entry, ticket);
  holdings_.erase(request.handle);
  return {};
}

}  // namespace roced::control
