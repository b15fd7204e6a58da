#include "lib/check/keys.h"

#include "ipc/access.h"

namespace roced::lib::check {
namespace {

// Every lkey has this tag or the next, so a process can tell which of its peers' keys might be one.
constexpr uint32_t kLocalTag = 0x4C;

uint32_t lkey_for(uint32_t rkey) {
  const uint32_t lkey = key_with_tag(index_of(rkey), kLocalTag);
  return lkey != rkey ? lkey : lkey + 1;
}

std::string hex(uint32_t key) {
  std::array<char, 11> text{};
  std::snprintf(text.data(), text.size(), "0x%08x", key);
  return text.data();
}

}  // namespace

const Region* Keys::add(Mr& mr, const Stack* stack) {
  const Context& context = Context::of(&mr);
  if (mr.fast) {
    allocate(context, mr.rkey, stack);
  } else if (!mr.memory && !mr.imported) {
    return nullptr;  // the null region
  } else if (settings_.has(Kind::kWrongKey)) {
    mr.lkey = lkey_for(mr.rkey);
  }
  const auto [place, is_new] = regions_.try_emplace(
      {&context, mr.handle}, Region{&context, mr.lkey, mr.rkey, stack, ipc::base_address(mr.access, mr.iova),
                                    mr.memory ? &mr.memory->for_engine() : nullptr});
  return is_new ? &place->second : nullptr;
}

void Keys::allocate(const Context& context, uint32_t key, const Stack* stack) {
  tags_[{&context, index_of(key)}] = {key, stack};
}

void Keys::translate(const Context& context, const Request& request, uint32_t& lkey, const Range& addresses) {
  const auto found = regions_.find({&context, index_of(lkey)});
  if (found == regions_.end()) return;
  const Region& region = found->second;
  if (lkey == region.lkey) {
    lkey = region.rkey;
  } else if (lkey == region.rkey && addresses.bytes() != 0) {
    reporter_.report(request.finding(Kind::kWrongKey,
                                     "the rkey " + hex(lkey) + " was used as an lkey, which is " + hex(region.lkey),
                                     addresses, {"registered by", region.made}));
    lkey = region.lkey;  // which the daemon refuses
  }
}

void Keys::resolve(const Context& context, const ipc::Sge& sge, Request& request) const {
  const auto found = regions_.find({&context, index_of(sge.key)});
  if (found == regions_.end() || found->second.rkey != sge.key || sge.length == 0) return;
  const Region& region = found->second;
  uint64_t offset = sge.address - region.base;
  if (region.memory != nullptr) {
    const uintptr_t start = region.memory->address + offset;
    if (offset < region.memory->length && sge.length <= region.memory->length - offset)
      request.buffers.push_back({{start, start + sge.length}, &region});
    return;
  }
  request.lands_at_poll = false;
  uint32_t left = sge.length;
  for (const ipc::Sge& segment : region.segments) {
    const uint64_t skipped = std::min<uint64_t>(offset, segment.length);
    const uint32_t bytes = std::min<uint64_t>(left, segment.length - skipped);
    resolve(context, {segment.address + skipped, bytes, segment.key}, request);
    offset -= skipped;
    left -= bytes;
  }
}

void Keys::check_rkey(const Request& request, uint32_t rkey, const Range& addresses) {
  if ((rkey & 0xFE) != kLocalTag || addresses.bytes() == 0) return;
  Finding finding = request.finding(Kind::kWrongKey, "the lkey " + hex(rkey) + " was used as an rkey", addresses,
                                    {"registered by", nullptr});
  finding.if_lkey = rkey;
  reporter_.report(finding);
}

const Stack* Keys::registration_of(const Range& bytes) const {
  for (const auto& [name, region] : regions_) {
    if (region.is_pinned() && region.range().start <= bytes.start && bytes.end <= region.range().end)
      return region.made;
  }
  return nullptr;
}

void Keys::rebind(const Context& context, Request& request, uint32_t index, uint32_t key) {
  request.binds = index;
  Tag& tag = tags_[{&context, index}];
  if (key_with_tag(index, key) == tag.key) {
    reporter_.report(request.finding(Kind::kKeyReused,
                                     "the new key " + hex(tag.key) + " is the old one, which a peer may still hold", {},
                                     {"that key came from", tag.given}));
  } else if (index_of(key) != index) {
    reporter_.report(request.finding(
        Kind::kKeyReused, "the new key " + hex(key) + " has another object's index, so a peer may hold it for that"));
  }
  tag = {key_with_tag(index, key), request.posted};
}

void Keys::set_segments(const Context& context, uint32_t index, uint32_t key, uint64_t base,
                        std::vector<ipc::Sge> segments) {
  const auto found = regions_.find({&context, index});
  if (found == regions_.end() || found->second.memory != nullptr) return;
  // The daemon refuses a fast region that is drawn from another.
  const bool nested = std::ranges::any_of(segments, [&](const ipc::Sge& segment) {
    const auto source = regions_.find({&context, index_of(segment.key)});
    return source == regions_.end() || source->second.memory == nullptr;
  });
  Region& region = found->second;
  region.lkey = region.rkey = key_with_tag(index, key);
  region.base = base;
  region.segments = nested ? std::vector<ipc::Sge>() : std::move(segments);
}

}  // namespace roced::lib::check
