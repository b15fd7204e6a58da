#include "daemon/keys/binding.h"
#include "daemon/keys/explain.h"
#include "daemon/keys/registration.h"
#include "ipc/access.h"
#include "tests/support/common.h"

namespace roced::test {
namespace {

using namespace keys;
using namespace std::chrono_literals;

constexpr Actor kActor{PdId{1}, QpId{1}};

struct Fixture {
  Fixture() { backing.append_null(4096); }

  Key add_region(uint32_t access, uint64_t iova = 0x1000) {
    Entry* entry = table.add(Kind::kRegion, kActor.pd);
    change_region(*entry, kActor.pd, region_span(access, iova, backing));
    return key_of(*entry);
  }
  Refusal refusal(Key key, uint64_t address, uint64_t length, uint32_t rights = 0, Actor actor = kActor) const {
    return table.check(actor, {key, address, length, rights}).refusal;
  }

  memory::Backing backing;
  Table table{2, random_secret(), false};
};

TEST_CASE_METHOD(Fixture, "an access is refused with its reason") {
  const Key key = add_region(IBV_ACCESS_REMOTE_READ);
  CHECK(refusal(key, 0x1000, 4096, IBV_ACCESS_REMOTE_READ) == Refusal::kNone);
  CHECK(refusal(Key(0), 0, 0) == Refusal::kUnknownKey);
  CHECK(refusal(Key(key.value() ^ 0x80000000), 0x1000, 1) == Refusal::kUnknownKey);  // same slot, another index
  CHECK(refusal(Key(key.value() ^ 1), 0x1000, 1) == Refusal::kStaleTag);
  CHECK(refusal(key, 0x1000, 1, 0, {PdId{2}, QpId{1}}) == Refusal::kWrongPd);
  CHECK(refusal(key, 0x1000, 1, IBV_ACCESS_REMOTE_WRITE) == Refusal::kMissingRight);
  CHECK(refusal(key, 0xFFF, 1) == Refusal::kOutOfRange);
  CHECK(refusal(key, 0x1001, 4096) == Refusal::kOutOfRange);
  CHECK(refusal(key, 0x1001, UINT64_MAX) == Refusal::kOutOfRange);
  CHECK(refusal(key, UINT64_MAX, 0x1002) == Refusal::kOutOfRange);

  const Key top = add_region(0, UINT64_MAX - 4096);
  CHECK(refusal(top, UINT64_MAX - 1, 1) == Refusal::kNone);
  CHECK(refusal(top, 0, 1) == Refusal::kOutOfRange);
  CHECK(check_region(0, UINT64_MAX - 4095, 4097) == Refusal::kRangeWraps);
}

TEST_CASE_METHOD(Fixture, "the table holds its limit of keys, finds each, and then says it is full") {
  std::vector<Key> all;
  while (all.size() < Table::kMaxKeys) all.push_back(add_region(0));
  CHECK(table.add(Kind::kRegion, kActor.pd) == nullptr);
  CHECK(
      std::ranges::all_of(all, [&](Key key) { return key.index() != 0 && refusal(key, 0x1000, 1) == Refusal::kNone; }));
}

TEST_CASE_METHOD(Fixture, "no key is issued again within 2^24 registrations", "[long]") {
  std::vector<bool> issued(1ULL << 32);
  size_t repeats = 0;
  for (uint32_t i = 0; i <= 1U << 24; i++) {
    Entry& entry = *table.add(Kind::kRegion, kActor.pd);
    const uint32_t key = key_of(entry).value();
    repeats += issued[key] ? 1 : 0;
    issued[key] = true;
    close(table, entry);
    table.recycle(entry);
  }
  CHECK(repeats == 0);
}

TEST_CASE("keys depend on the secret, and show no pattern") {
  constexpr int kKeys = 20000;
  KeySource one(Secret{1}), other(Secret{2});
  std::array<int, 32> changes{};
  int same = 0;
  for (uint32_t i = 0, previous = 0; i < kKeys; i++) {
    const uint32_t key = one.next().value();
    same += key == other.next().value() ? 1 : 0;
    for (int bit = 0; bit < 32; bit++) changes[bit] += static_cast<int>((key ^ previous) >> bit & 1);
    previous = key;
  }
  CHECK(same == 0);
  for (const int count : changes) CHECK(std::abs(count - kKeys / 2) < 400);
  CHECK(random_secret() != random_secret());
}

TEST_CASE("a ticket passes once every other online worker has announced") {
  Quiescence quiescence(3);
  quiescence.go_online(0);
  quiescence.go_online(1);
  const Ticket ticket = quiescence.begin();
  CHECK_FALSE(quiescence.passed(ticket));
  quiescence.announce(0);
  CHECK_FALSE(quiescence.passed(ticket));
  CHECK(quiescence.passed(ticket, 1));
  quiescence.go_offline(1);
  CHECK(quiescence.passed(ticket));
  quiescence.go_online(2);
  CHECK(quiescence.passed(ticket));
}

TEST_CASE_METHOD(Fixture, "a fast region's list is not rewritten while another worker may be reading it") {
  const ipc::Sge segment{0x1000, 64, add_region(0).value()};
  FastStorage storage(1);
  const Entry& region = *table.add(Kind::kFastRegion, kActor.pd, &storage);
  const FastRegister request{region.index, key_of(region), 0, 0, {&segment, 1}};
  table.quiescence().go_online(1);
  REQUIRE_FALSE(fast_register(table, kActor, 0, request).retry);
  REQUIRE(invalidate(table, kActor, request.new_key, Origin::kLocal).refusal == Refusal::kNone);

  CHECK(fast_register(table, kActor, 0, request).retry);
  // Invalidating it again does nothing, yet is no more complete than the first time.
  CHECK_FALSE(table.quiescence().passed(invalidate(table, kActor, request.new_key, Origin::kLocal).ticket, 0));
  table.quiescence().announce(1);
  CHECK_FALSE(fast_register(table, kActor, 0, request).retry);
}

TEST_CASE("the journal keeps the newest events of an index, whatever other keys do") {
  Journal journal;
  journal.record({.key = Key(7, 0)});
  for (uint8_t tag = 0; tag < 100; tag++) journal.record({.key = Key(8, tag)});
  std::vector<Event> quiet, busy;
  journal.collect(7, quiet);
  journal.collect(8, busy);
  CHECK(quiet.size() == 1);
  REQUIRE(busy.size() == Journal::kDepth);
  CHECK(busy.back().key.tag() == 99);
}

TEST_CASE("a refusal is traced to its cause") {
  using Catch::EndsWith;
  const Key key(0x123456, 1), next(0x123456, 2);
  std::vector<Event> history{{.time = 0ms, .key = key, .action = Action::kBind, .qpn = 0x12}};
  Event refused{.time = 10ms,
                .key = key,
                .action = Action::kRemoteWrite,
                .refusal = Refusal::kNotValid,
                .window = true,
                .qpn = 0x12,
                .address = 0x1000,
                .length = 72,
                .entry_key = next,
                .entry_base = 0x1000,
                .entry_length = 64};
  SECTION("an invalidation, even after a later bind") {
    history.push_back({.time = 7ms, .key = key, .action = Action::kSendInvalidate, .qpn = 0x12});
    CHECK(describe(refused, history) ==
          "refused remote write of 72 bytes at 0x1000 with key 0x12345601 on QP 0x12: "
          "the key was invalidated by a SEND on QP 0x12 3 ms earlier");
    history.push_back({.time = 8ms, .key = next, .action = Action::kBind, .qpn = 0x12});
    refused.refusal = Refusal::kStaleTag;
    CHECK_THAT(describe(refused, history), EndsWith("by a SEND on QP 0x12 3 ms earlier, and is now 0x12345602"));
  }
  SECTION("a rebind of a type 1 window") {
    history.push_back({.time = 8ms, .key = next, .action = Action::kBind, .qpn = 0x13});
    refused.refusal = Refusal::kStaleTag;
    CHECK_THAT(describe(refused, history),
               EndsWith("the key was replaced by a bind on QP 0x13 2 ms earlier, and is now 0x12345602"));
  }
  SECTION("a revocation that another thread timed a little later") {
    history.insert(history.begin(), {.time = 0ms, .key = key, .action = Action::kAllocate});
    history.push_back({.time = 10ms + 2us, .key = key, .action = Action::kFree, .window = true});
    CHECK_THAT(describe(refused, history), EndsWith("the key was deallocated 0 us earlier"));
  }
  SECTION("but nothing that happened after the cause") {
    history.push_back({.time = 9ms, .key = key, .action = Action::kLocalInvalidate, .qpn = 0x12});
    history.push_back({.time = 11ms, .key = key, .action = Action::kFree});
    CHECK_THAT(describe(refused, history), EndsWith("the key was invalidated locally on QP 0x12 1 ms earlier"));
  }
  SECTION("a range") {
    refused.refusal = Refusal::kOutOfRange;
    CHECK_THAT(describe(refused, history),
               EndsWith("the remote write ends 8 bytes past the window (64 bytes at 0x1000)"));
    refused.address = 0xFFF;
    CHECK_THAT(describe(refused, history), Catch::Contains("starts 1 byte before the window"));
  }
  SECTION("every reason has a name and words") {
    for (uint8_t reason = 1; reason < static_cast<uint8_t>(Refusal::kCount); reason++) {
      CHECK_FALSE(name(Refusal{reason}).empty());
      CHECK_FALSE(reason_text(Refusal{reason}).empty());
    }
  }
}

TEST_CASE("a refusal names its cause though a worker's clock lagged behind the key's allocation") {
  using keys::Action;
  using Time = std::chrono::nanoseconds;
  const keys::Key allocated(0x1200), bound(0x1201);
  const keys::Event refused{Time(40), bound, Action::kRemoteWrite, keys::Refusal::kNotValid, true, 7};
  std::vector<keys::Event> history{{Time(GENERATE(5, 20, 35, 50)), allocated, Action::kAllocate},
                                   {Time(10), bound, Action::kBind, {}, true, 7},
                                   {Time(30), bound, Action::kSendInvalidate, {}, true, 7},
                                   refused};
  keys::put_in_order(history);
  CHECK_THAT(keys::describe(refused, history), Catch::Contains("the key was invalidated by a SEND on QP 0x7"));
}

}  // namespace
}  // namespace roced::test
