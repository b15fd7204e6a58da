// Advice, locks and protection work on registered memory as on any other.
#include <sys/resource.h>

#include <map>

#include "tests/system/ordinary/scene.h"

namespace roced::ordinary {
namespace {

int advise(Bytes bytes, int advice) { return madvise(bytes.data(), bytes.size(), advice); }

// An allocator gives pages back while a cache still has them registered, and later hands them out as zeroed.
CASE("discarded pages read as zero", kPrivatePages, {"madvise", "syscall"}) {
  Scene scene(run);
  const Region region = scene.enroll(scene.allocate(1));
  const Bytes kept = pages_of(region.bytes, 0, 1), gone = pages_of(region.bytes, 1, 8);
  const Bytes rest = pages_of(region.bytes, 9, 7);
  NEED(scene.write_lands(region, 9));
  NEED(run.variant == "madvise" ? advise(gone, MADV_DONTNEED) == 0
                                : syscall(SYS_madvise, gone.data(), gone.size(), MADV_DONTNEED) == 0);
  WANT(all_are(gone, 0));
  WANT(advise(pages_of(region.bytes, 16, 16), MADV_FREE) == 0);
  WANT(scene.read_gives(region.at(kept), 9) && scene.works(region.at(rest), 8));
  region.deregister();
  WANT(all_are(kept, 9) && all_are(gone, 0) && all_are(rest, 8));
}

CASE("a discard that libc does not see gives zeroes", kPrivatePages, {"at once", "after munlock", "after munlockall"}) {
  Scene scene(run);
  const Region region = scene.enroll(scene.allocate(1));
  NEED(scene.write_lands(region, 9));
  if (run.variant == "after munlock") NEED(munlock(region.bytes.data(), kSize) == 0);
  if (run.variant == "after munlockall") NEED(munlockall() == 0);
  const auto discard = [](Bytes bytes) {
    return by_instruction(SYS_madvise, address_of(bytes.data()), bytes.size(), MADV_DONTNEED, 0, 0) == 0;
  };
  const Bytes part = pages_of(region.bytes, 3, 5);
  WANT(discard(part) && all_are(part, 0));
  region.deregister();
  WANT(all_are(part, 0) && all_are(pages_of(region.bytes, 8, 24), 9));
  WANT(discard(region.bytes) && all_are(region.bytes, 0));
}

CASE("discarding shared pages loses neither their bytes nor their key", kShared) {
  Scene scene(run);
  const Region region = scene.enroll(scene.allocate(1));
  NEED(scene.write_lands(region, 9) && advise(region.bytes, MADV_DONTNEED) == 0);
  WANT(scene.read_gives(region, 9) && all_are(region.bytes, 9) && scene.works(region, 2));
}

// By the flag that each leaves in smaps.
const std::map<std::string, std::function<int(Bytes)>> kSettings{
    {"lo", [](Bytes bytes) { return mlock(bytes.data(), bytes.size()); }},
    {"lf", [](Bytes bytes) { return mlock2(bytes.data(), bytes.size(), MLOCK_ONFAULT); }},
    {"hg", [](Bytes bytes) { return advise(bytes, MADV_HUGEPAGE); }},
    {"nh", [](Bytes bytes) { return advise(bytes, MADV_NOHUGEPAGE); }},
    {"dc", [](Bytes bytes) { return advise(bytes, MADV_DONTFORK); }},
    {"wf", [](Bytes bytes) { return advise(bytes, MADV_WIPEONFORK); }},
    {"dd", [](Bytes bytes) { return advise(bytes, MADV_DONTDUMP); }},
    {"rr", [](Bytes bytes) { return advise(bytes, MADV_RANDOM); }},
};

// The twin has had the same done to it, and was never registered.
void check_setting(const Run& run, bool set_first) {
  Scene scene(run);
  const auto& set = kSettings.at(run.variant);
  const Bytes bytes = scene.allocate(1), twin = scene.allocate(1), part = pages_of(bytes, 4, 8);
  if (set(pages_of(twin, 4, 8)) != 0) {
    if (run.variant == "wf" && (run.kind & kShared) != 0) return void(WANT(set(scene.enroll(part).bytes) != 0));
    skip("the kernel refuses that for any memory");
  }
  if (set_first) NEED(set(part) == 0);
  const Region region = scene.enroll(bytes);
  if (!set_first) NEED(set(part) == 0);
  WANT(flags_at(part.data()).contains(run.variant));
  WANT(all_are(bytes, 1) && scene.works(region, 2));
  region.deregister();
  for (const size_t page : {3, 4, 11}) WANT(flags_at(&bytes[page * kPage]) == flags_at(&twin[page * kPage]));
  WANT(all_are(bytes, 2));
}

CASE("a setting from before registering is kept", kOneThread | kThreaded | kMemfd,
     {"lo", "lf", "hg", "nh", "dc", "wf", "dd", "rr"}) {
  check_setting(run, true);
}

CASE("a setting made while registered is kept", kOneThread | kThreadAfter | kMemfd,
     {"lo", "lf", "hg", "nh", "dc", "wf", "dd", "rr"}) {
  check_setting(run, false);
}

CASE("registering leaves the program all that it may lock", kPrivatePages) {
  constexpr size_t kLimit = 4 << 20;
  const rlimit limit{kLimit, kLimit};
  if (setrlimit(RLIMIT_MEMLOCK, &limit) != 0) skip("needs a `ulimit -l` of 4 MiB");
  Scene scene(run);
  const Region region = scene.enroll(private_pages(kLimit / 2, 1));
  WANT(mlock(private_pages(kLimit, 2).data(), kLimit) == 0);
  WANT(scene.works(region.first(kSize), 3));
}

// A program keeps its buffers from its children. It says so before registering one, and after registering the other.
CASE("MADV_DONTFORK is obeyed", kPages) {
  Scene scene(run);
  const Bytes early = scene.allocate(1), late = scene.allocate(1);
  const auto child_lacks_the_middle = [](Bytes bytes) {
    return holds_in_child([&] {
      for (size_t page = 1; page < 31; page++) NEED(!is_mapped(&bytes[page * kPage]));
      WANT(all_are(bytes.first(kPage), 1) && all_are(bytes.last(kPage), 1));
    });
  };
  NEED(advise(pages_of(early, 1, 30), MADV_DONTFORK) == 0 && child_lacks_the_middle(early));
  const Region first = scene.enroll(pages_of(early, 1, 30)), second = scene.enroll(pages_of(late, 1, 30));
  NEED(advise(second.bytes, MADV_DONTFORK) == 0);
  WANT(child_lacks_the_middle(early) && child_lacks_the_middle(late));
  WANT(scene.works(first, 9) && scene.works(second, 9));
  NEED(advise(first.bytes, MADV_DOFORK) == 0);
  WANT(holds_in_child([&] { WANT(all_are(first.bytes, 9)); }));
  second.deregister();
  WANT(child_lacks_the_middle(late));
}

CASE("a child finds registered pages wiped, if that was asked", kPrivatePages, {"before", "after"}) {
  Scene scene(run);
  const Bytes bytes = scene.allocate(1), secret = pages_of(bytes, 1, 31);
  if (run.variant == "before") NEED(advise(secret, MADV_WIPEONFORK) == 0);
  const Region region = scene.enroll(bytes);
  if (run.variant == "after") NEED(advise(secret, MADV_WIPEONFORK) == 0);
  WANT(holds_in_child([&] { WANT(all_are(secret, 0) && all_are(bytes.first(kPage), 1)); }));
  WANT(scene.read_gives(region, 1) && scene.works(region, 2));
}

// A server registers a slice of its pool for each request. Afterwards the pool is one mapping, which can grow.
CASE("churn leaves no mappings", kOneThread | kThreaded | kThreadAfter) {
  constexpr size_t kSlices = 300, kPool = kSlices * 4 * kPage;
  Scene scene(run);
  const Bytes pool = private_pages(kPool, 1);
  NEED(scene.write_lands(scene.enroll(scene.allocate(0)), 9));
  const int before = mapping_count();
  for (size_t slice = 0; slice < kSlices; slice++) scene.enroll(pages_of(pool, 4 * slice + 1, 2)).deregister();
  WANT(mapping_count() - before <= 16);
  auto* grown = static_cast<uint8_t*>(mremap(pool.data(), kPool, 2 * kPool, MREMAP_MAYMOVE));
  NEED(grown != MAP_FAILED);
  WANT(all_are({grown, kPool}, 1) && all_are({grown + kPool, kPool}, 0));
}

CASE("a mapping grows in place while part of it is registered", kPrivatePages) {
  Scene scene(run);
  const Bytes bytes = scene.allocate(1);
  const Region region = scene.enroll(pages_of(bytes, 4, 8));
  NEED(mremap(bytes.data(), kSize, 2 * kSize, 0) == bytes.data());
  WANT(all_are(bytes, 1) && all_are({bytes.data() + kSize, kSize}, 0));
  WANT(scene.works(region, 2));
}

// A NIC goes on using the pages. A refusal is acceptable too, but not a signal, nor a success that moved nothing.
CASE("protection can be changed after registering", kPages, {"read-only", "none"}) {
  Scene scene(run);
  const Region region = scene.enroll(scene.allocate(1));
  const bool read_only = run.variant == "read-only";
  const auto protect = [&](int protection) { NEED(mprotect(region.bytes.data(), kSize, protection) == 0); };
  const auto while_protected = [&](const std::function<ibv_wc_status()>& request) {
    protect(read_only ? PROT_READ : PROT_NONE);
    const ibv_wc_status status = request();
    protect(kReadWrite);
    return status == kOk;
  };
  for (const Range& part : {region.first(200), Range(region)}) {
    const Bytes theirs = scene.peer_bytes(part.size());
    fill(part.bytes, 1), fill(theirs, 0);
    WANT(while_protected([&] { return scene.peer_runs(kRead, part); }) ? all_are(theirs, 1) : !read_only);
    fill(theirs, 0);
    WANT(while_protected([&] { return scene.sends(part); }) ? all_are(theirs, 1) : !read_only);
    WANT(!while_protected([&] { return scene.peer_writes(part, 2); }) || all_are(part.bytes, 2));
    fill(theirs, 3);
    WANT(!while_protected([&] { return scene.receives(part); }) || all_are(part.bytes, 3));
    fill(theirs, 4);
    WANT(!while_protected([&] { return scene.reads_into(part); }) || all_are(part.bytes, 4));
  }
  WANT(scene.works(region, 5));
  protect(read_only ? PROT_READ : PROT_NONE);
  region.deregister();
  const std::set<std::string> flags = flags_at(region.bytes.data());
  WANT(!flags.contains("wr") && flags.contains("rd") == read_only);
  protect(kReadWrite);
  WANT(all_are(region.bytes, 5));
}

}  // namespace
}  // namespace roced::ordinary
