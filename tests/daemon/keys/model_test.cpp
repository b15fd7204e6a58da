// Random operations on the key table, against a model that restates the rules with maps and lists of bytes.
#include <deque>
#include <map>
#include <numeric>

#include "daemon/keys/binding.h"
#include "daemon/keys/registration.h"
#include "ipc/access.h"
#include "tests/support/common.h"

namespace roced::test {
namespace {

using namespace keys;

constexpr uint32_t kLocalWrite = IBV_ACCESS_LOCAL_WRITE, kZeroBased = IBV_ACCESS_ZERO_BASED;
constexpr uint32_t kPeerWrites = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
constexpr uint32_t kPeerRights = kPeerWrites | IBV_ACCESS_REMOTE_READ;
constexpr uint32_t kCapacity = 3;

struct Object {
  Kind kind;
  PdId pd;
  uint8_t tag;
  bool valid = false;
  uint64_t mapping = 0;  // counts up
  uint64_t base = 0;
  Bytes bytes = {};  // each byte of the test's memory holds its own offset
  uint32_t access = 0;
  QpId qp = QpId::kNone;
  std::vector<uint32_t> sources = {};
};

class Model {
 public:
  explicit Model(bool strict) : strict_(strict) {}

  std::map<uint32_t, Object> objects;

  static bool legal(uint32_t access) { return (access & kPeerWrites) == 0 || (access & kLocalWrite) != 0; }

  bool depended_on(uint32_t index) const {
    return std::ranges::any_of(objects,
                               [&](auto& item) { return std::ranges::count(item.second.sources, index) != 0; });
  }

  std::optional<Bytes> read(Actor actor, Key key, uint64_t address, uint64_t length, uint32_t rights, bool local) {
    const Object* object = in_pd(key.index(), actor);
    if (object == nullptr || !object->valid || object->tag != key.tag()) return std::nullopt;
    if (object->kind == Kind::kWindow2 && object->qp != actor.qp) return std::nullopt;
    if ((local && is_window(object->kind)) || (object->access & rights) != rights) return std::nullopt;
    if (address < object->base || __int128{address} + length > __int128{object->base} + object->bytes.size()) {
      return std::nullopt;
    }
    const auto part = std::span(object->bytes).subspan(address - object->base, length);
    return Bytes(part.begin(), part.end());
  }

  void map(Object& object, uint8_t tag, uint64_t address, Bytes bytes, uint32_t access, std::vector<uint32_t> sources) {
    object = {object.kind,
              object.pd,
              tag,
              true,
              ++mappings_,
              (access & kZeroBased) != 0 ? 0 : address,
              std::move(bytes),
              access,
              QpId::kNone,
              std::move(sources)};
  }

  bool bind(Actor actor, const Bind& request) {
    Object* window = in_pd(request.window, actor);
    if (window == nullptr || !is_window(window->kind)) return false;
    if (window->kind == Kind::kWindow1 ? (request.access & kZeroBased) != 0 : window->valid || request.length == 0)
      return false;
    if (strict_ && (request.new_key.index() != request.window || request.new_key.tag() == window->tag)) return false;
    if (request.length == 0) {
      *window = {window->kind, window->pd, request.new_key.tag()};
      return true;
    }
    const uint32_t needs = IBV_ACCESS_MW_BIND | ((request.access & kPeerWrites) != 0 ? kLocalWrite : 0);
    const std::optional<Bytes> bytes = read(actor, request.region, request.address, request.length, needs, true);
    if (!bytes || (objects.at(request.region.index()).access & kZeroBased) != 0) return false;
    map(*window, request.new_key.tag(), request.address, *bytes, request.access & (kPeerRights | kZeroBased),
        {request.region.index()});
    window->qp = actor.qp;
    return true;
  }

  bool fast_register(Actor actor, const FastRegister& request) {
    Object* region = in_pd(request.region, actor);
    if (region == nullptr || region->kind != Kind::kFastRegion || region->valid || !legal(request.access)) return false;
    if (request.new_key.index() != request.region || request.segments.size() > kCapacity) return false;
    if (strict_ && request.new_key.tag() == region->tag) return false;
    Bytes bytes;
    std::vector<uint32_t> sources;
    for (const ipc::Sge& sge : request.segments) {
      if (sge.length == 0) continue;
      const auto part = read(actor, Key(sge.key), sge.address, sge.length, request.access & kLocalWrite, true);
      if (!part || objects.at(sge.key >> 8).kind != Kind::kRegion) return false;
      bytes.insert(bytes.end(), part->begin(), part->end());
      sources.push_back(sge.key >> 8);
    }
    map(*region, request.new_key.tag(), request.iova, bytes, request.access, sources);
    return true;
  }

  bool invalidate(Actor actor, Key key, bool remote) {
    Object* object = in_pd(key.index(), actor);
    if (object == nullptr || object->tag != key.tag()) return false;
    if (object->kind == Kind::kRegion || object->kind == Kind::kWindow1) return false;
    if (!object->valid) return true;
    if (object->kind == Kind::kWindow2 && object->qp != actor.qp) return false;
    if ((remote && (object->access & kPeerRights) == 0) || depended_on(key.index())) return false;
    *object = {object->kind, object->pd, object->tag};
    return true;
  }

 private:
  Object* in_pd(uint32_t index, Actor actor) {
    const auto found = objects.find(index);
    return found != objects.end() && found->second.pd == actor.pd ? &found->second : nullptr;
  }

  bool strict_;
  uint64_t mappings_ = 0;
};

class Driver {
 public:
  explicit Driver(bool strict) : table_(1, Secret{7}, strict), model_(strict) {
    std::iota(memory_.begin(), memory_.end(), 0);
  }

  void step() {
    constexpr std::array kSteps{&Driver::add,    &Driver::remove,        &Driver::reregister, &Driver::bind,
                                &Driver::bind,   &Driver::fast_register, &Driver::invalidate, &Driver::access,
                                &Driver::access, &Driver::resume};
    (this->*(model_.objects.size() < 8 ? &Driver::add : random_.pick(kSteps)))();
  }

  std::map<std::string, std::array<int, 2>> outcomes;  // refused, then done

 private:
  // A message in progress.
  struct Begun {
    Actor actor;
    Access access;
    uint64_t mapping;
  };

  bool agree(const char* what, bool table, bool model) {
    INFO(what);
    REQUIRE(table == model);
    outcomes[what][table ? 1 : 0]++;
    return table;
  }

  Actor actor() { return {PdId{random_.one_in(12) ? 2U : 1U}, QpId{random_.one_in(4) ? 2U : 1U}}; }
  uint32_t flags() {
    return (random_.bits() & kPeerRights) | (random_.one_in(5) ? 0 : kLocalWrite) |
           (random_.one_in(5) ? 0 : IBV_ACCESS_MW_BIND) | (random_.one_in(8) ? kZeroBased : 0);
  }

  // Usually a live key of one of the kinds; sometimes any key that was ever seen.
  Key key(std::initializer_list<Kind> kinds) {
    std::vector<Key> fitting;
    for (const auto& [index, object] : model_.objects) {
      if (std::ranges::count(kinds, object.kind) != 0) fitting.emplace_back(index, object.tag);
    }
    if (fitting.empty() || random_.one_in(8)) return random_.pick(seen_);
    seen_[random_.below(seen_.size())] = random_.pick(fitting);
    return random_.pick(fitting);
  }
  Key next_key(Key key) {
    return {random_.one_in(12) ? key.index() + 1 : key.index(), static_cast<uint8_t>(random_.below(3))};
  }

  // Usually inside the key's range, and otherwise just outside.
  ipc::Sge range_in(Key key) {
    const auto found = model_.objects.find(key.index());
    const uint64_t base = found != model_.objects.end() ? found->second.base : 0;
    const uint64_t size = found != model_.objects.end() ? found->second.bytes.size() : 0,
                   offset = random_.below(size + 1);
    const uint64_t length = random_.one_in(10) ? size - offset + 1 : random_.below(size - offset + 1);
    return {random_.one_in(20) ? base - 1 : base + offset, static_cast<uint32_t>(length), key.value()};
  }

  bool map_region(Entry& entry, Object& object, PdId pd) {
    const size_t offset = random_.below(128), length = random_.below(128);
    const uint32_t access = flags() | kLocalWrite * (object.valid ? 0 : 1);
    const uint64_t iova = random_.below(1000);
    memory::Backing& backing = backings_.emplace_back();
    backing.append_mapped(&memory_[offset], length);
    const bool done = check_region(access, iova, length) == Refusal::kNone &&
                      change_region(entry, pd, region_span(access, iova, backing)) == Refusal::kNone;
    if (!agree("register", done, Model::legal(access) && !model_.depended_on(entry.index))) return false;
    object.pd = pd;
    model_.map(object, object.tag, iova, Bytes(&memory_[offset], &memory_[offset + length]), access, {});
    return true;
  }

  void add() {
    if (model_.objects.size() >= 16) return;
    const auto kind = static_cast<Kind>(random_.below(4));
    const PdId pd = actor().pd;
    Entry& entry = *table_.add(kind, pd, kind == Kind::kFastRegion ? &storage_.emplace_back(kCapacity) : nullptr);
    Object& object = model_.objects.emplace(entry.index, Object{kind, pd, key_of(entry).tag()}).first->second;
    if (kind == Kind::kRegion) map_region(entry, object, pd);
  }

  void reregister() {
    Entry* entry = table_.find(key({Kind::kRegion}).index());
    if (entry != nullptr && entry->kind == Kind::kRegion)
      map_region(*entry, model_.objects.at(entry->index), actor().pd);
  }

  void remove() {
    if (!random_.one_in(3)) return;
    const uint32_t index = key({Kind::kRegion, Kind::kFastRegion, Kind::kWindow1, Kind::kWindow2}).index();
    Entry* entry = table_.find(index);
    REQUIRE((entry != nullptr) == model_.objects.contains(index));
    if (entry == nullptr || !agree("free", close(table_, *entry) == Refusal::kNone, !model_.depended_on(index))) return;
    table_.recycle(*entry);
    model_.objects.erase(index);
  }

  void bind() {
    const Key window = key({Kind::kWindow1, Kind::kWindow2});
    const ipc::Sge range = range_in(key({Kind::kRegion, Kind::kFastRegion}));
    const Bind request{window.index(), next_key(window), Key(range.key), range.address, range.length, flags()};
    const Actor by = actor();
    agree("bind", keys::bind(table_, by, request).refusal == Refusal::kNone, model_.bind(by, request));
  }

  void fast_register() {
    std::vector<ipc::Sge> segments(random_.below(kCapacity + 2));
    for (ipc::Sge& segment : segments) segment = range_in(key({Kind::kRegion}));
    const Key region = key({Kind::kFastRegion});
    const FastRegister request{region.index(), next_key(region), random_.below(1000), flags(), segments};
    const Actor by = actor();
    agree("fast register", keys::fast_register(table_, by, 0, request).refusal == Refusal::kNone,
          model_.fast_register(by, request));
  }

  void invalidate() {
    const Key target = key({Kind::kFastRegion, Kind::kWindow2});
    const bool remote = random_.one_in(2);
    const Actor by = actor();
    agree("invalidate",
          keys::invalidate(table_, by, target, remote ? Origin::kRemote : Origin::kLocal).refusal == Refusal::kNone,
          model_.invalidate(by, target, remote));
  }

  void access() {
    const ipc::Sge range = range_in(key({Kind::kRegion, Kind::kFastRegion, Kind::kWindow1, Kind::kWindow2}));
    const bool local = random_.one_in(3);
    const uint32_t right = local ? random_.below(2) * kLocalWrite : 2U << random_.below(3);
    Access access{Key(range.key), range.address, range.length, right | (local ? kLocalUse : 0)};
    const Actor by = actor();
    const Grant grant = table_.check(by, access);
    const std::optional<Bytes> expected = model_.read(by, access.key, access.address, access.length, right, local);
    if (!agree("access", static_cast<bool>(grant), expected.has_value()) || !expected) return;
    Bytes found;
    while (found.size() < access.length) {
      const auto part = grant.backing->part_at(grant.offset + found.size(), access.length - found.size());
      found.insert(found.end(), part.host, part.host + part.bytes);
    }
    REQUIRE_SAME(found, *expected);
    access.generation = grant.generation;
    begun_.push_back({by, access, model_.objects.at(access.key.index()).mapping});
    if (begun_.size() > 8) begun_.pop_front();
  }

  // A later packet succeeds only under the very mapping that the first one found.
  void resume() {
    for (const Begun& begun : begun_) {
      const auto found = model_.objects.find(begun.access.key.index());
      agree("resume", static_cast<bool>(table_.check(begun.actor, begun.access)),
            found != model_.objects.end() && found->second.mapping == begun.mapping);
    }
  }

  Random random_;
  Table table_;
  Model model_;
  std::array<uint8_t, 256> memory_{};
  std::deque<memory::Backing> backings_;
  std::deque<FastStorage> storage_;
  std::array<Key, 32> seen_{};
  std::deque<Begun> begun_;
};

TEST_CASE("the key table agrees with the model on random operations") {
  Driver driver(GENERATE(false, true));
  for (int step = 0; step < 200'000; step++) driver.step();
  REQUIRE(driver.outcomes.size() == 7);
  for (const auto& [what, counts] : driver.outcomes) {
    INFO(what << " must be both refused and done often, or the test shows little");
    CHECK(std::ranges::min(counts) > 500);
  }
}

}  // namespace
}  // namespace roced::test
