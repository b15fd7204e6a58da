// Random changes to an address space, with every byte checked against a model of what a NIC would give: a region or a
// pin holds the page frames that were mapped when it was made. Roced may refuse a frame that has left its address.
#include <sys/prctl.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <deque>
#include <memory>
#include <optional>
#include <random>
#include <thread>

#include "tests/system/ordinary/scene.h"

namespace roced::ordinary {
namespace {

constexpr size_t kSlots = 48, kLongest = 12, kMostRegions = 8;
constexpr int kEpisodes = 6, kSteps = 250;

struct Frame {
  std::array<uint8_t, kPage> bytes{};
  bool known = true;  // a refused request may have written part of it, and nothing has shown how much
};

// One page of the address space.
struct Slot {
  std::shared_ptr<Frame> frame;  // null in a hole
  uint64_t mapping = 0;          // neighbours with the same number are surely in one mapping
  uint64_t tenancy = 0;          // changes whenever the frame does, even if an earlier one comes back
  bool shared = false, inherited = true;
};

struct Extent {
  size_t first, count;
};

// What a region or a pin holds.
struct Hold {
  Region region;
  std::vector<Slot> slots;       // the whole address space, as it was then
  const Scene* scene = nullptr;  // of a region
};

class Model {
 public:
  Model(const Run& run, uint64_t seed) : scenes_{Scene(run), Scene(run)}, random_(seed), seed_(seed) {
    map({0, kSlots}, false);
  }

  void run(int steps) {
    for (int left = steps; left > 0; left--, step_++) {
      act();
      check_memory();
    }
  }

  void end() {
    while (!regions_.empty()) deregister();
    check_memory();
  }

 private:
  void act() {
    const size_t choice = below(100);
    if (choice < 8) return map(any_extent(), below(4) == 0);
    if (choice < 11) return unmap();
    if (choice < 16) return remap();
    if (choice < 22) return advise();
    if (choice < 23) return fork_and_diverge();
    if (choice < 28) return use_ring();
    if (choice < 42) return enroll();
    if (choice < 50) return deregister();
    if (choice < 60) return store();
    access();
  }

  void map(Extent extent, bool shared) {
    log(shared ? "mmap a memfd" : "mmap", extent);
    const Bytes bytes = bytes_of(extent);
    const int file = shared ? memfd_create("model", 0) : -1;
    if (shared) NEED(ftruncate(file, bytes.size()) == 0);
    NEED(mmap(bytes.data(), bytes.size(), kReadWrite, MAP_FIXED | (shared ? MAP_SHARED : kAnonymous), file, 0) ==
         bytes.data());
    if (shared && below(2) == 0) close(file);
    const uint64_t mapping = ++serial_;
    for (Slot& slot : slots_of(extent)) slot = {std::make_shared<Frame>(), mapping, ++serial_, shared};
  }

  void unmap() {
    const Extent extent = any_extent();
    log("munmap", extent);
    NEED(munmap(bytes_of(extent).data(), extent.count * kPage) == 0);
    std::ranges::fill(slots_of(extent), Slot{});
  }

  void remap() {
    const Extent from = mapped_extent(true);
    Extent to = any_extent();
    if (from.count == 0) return;
    const Slot head = slots_[from.first];
    if (head.shared || below(2) == 0) to.count = std::min(to.count, from.count);
    if (from.first < to.first + to.count && to.first < from.first + from.count) return;
    log("mremap", from), log("to", to);
    const void* result = mremap(bytes_of(from).data(), from.count * kPage, to.count * kPage,
                                MREMAP_MAYMOVE | MREMAP_FIXED, bytes_of(to).data());
    NEED(result == bytes_of(to).data());
    const uint64_t mapping = ++serial_;
    for (size_t page = 0; page < to.count; page++) {
      slots_[to.first + page] = {page < from.count ? slots_[from.first + page].frame : std::make_shared<Frame>(),
                                 mapping, ++serial_, head.shared, head.inherited};
    }
    std::ranges::fill(slots_of(from), Slot{});
  }

  void advise() {
    constexpr std::array kAdvice{MADV_DONTNEED, MADV_DONTNEED, MADV_DONTNEED, MADV_DONTFORK,
                                 MADV_DOFORK,   MADV_DONTDUMP, MADV_DODUMP,   MADV_WILLNEED};
    const Extent extent = mapped_extent(false);
    const int advice = kAdvice[below(kAdvice.size())];
    log("madvise " + std::to_string(advice), extent);
    NEED(madvise(bytes_of(extent).data(), extent.count * kPage, advice) == 0);
    for (Slot& slot : slots_of(extent)) {
      if (advice == MADV_DONTFORK || advice == MADV_DOFORK) slot.inherited = advice == MADV_DOFORK;
      if (advice != MADV_DONTNEED && advice != MADV_WILLNEED) slot.mapping = ++serial_;
      if (advice != MADV_DONTNEED || slot.shared) continue;
      slot.frame = std::make_shared<Frame>();
      slot.tenancy = ++serial_;
    }
  }

  // The child looks at its private pages only after the parent and the peer have gone on writing.
  void fork_and_diverge() {
    log("fork", Bytes());
    std::array<int, 2> go{};
    NEED(pipe(go.data()) == 0);
    const pid_t child = fork();
    if (child == 0) {
      NEED(readable(go[0], 20'000));
      for (size_t page = 0; page < kSlots; page++) {
        const Slot& slot = slots_[page];
        NEED(is_mapped(&space_[page * kPage]) == (slot.frame && slot.inherited));
        if (!slot.frame || !slot.inherited || slot.shared) continue;
        NEED(std::memcmp(&space_[page * kPage], slot.frame->bytes.data(), kPage) == 0);
        fill(bytes_of({page, 1}), 0xCC);
      }
      finish();
    }
    store(), access(), access();
    NEED(write(go[1], "", 1) == 1 && succeeds(child));
    close(go[0]), close(go[1]);
  }

  void use_ring() {
    if (!ring_) ring_.emplace(below(2) == 0 ? through_libc : by_instruction);
    if (!pin_) {
      const Extent extent = mapped_extent(true);
      if (extent.count == 0) return;
      log("pin", extent);
      ring_->pin(bytes_of(extent));
      pin_ = Hold{{{bytes_of(extent)}}, {slots_.begin(), slots_.end()}};
    } else if (below(4) == 0) {
      log("unpin", Bytes());
      ring_->unpin();
      pin_.reset();
    } else {
      const Bytes part = part_of(pin_->region.bytes);
      log("load and store through the pin", part);
      std::vector<uint8_t> data = ring_->load(part);
      NEED(matches(pin_->slots, part, data));
      ring_->store(part, data = noise(part.size()));
      record(pin_->slots, part, data);
    }
  }

  void enroll() {
    if (regions_.size() == kMostRegions) deregister();
    const Bytes pages = bytes_of(mapped_extent(false));
    if (pages.empty()) return;
    const Bytes bytes = below(2) == 0 ? pages : part_of(pages);
    log("register", bytes);
    const Scene& scene = scenes_[below(scenes_.size())];
    regions_.push_back({scene.own.enroll(bytes), {slots_.begin(), slots_.end()}, &scene});
  }

  void deregister() {
    if (regions_.empty()) return;
    const auto hold = regions_.begin() + static_cast<ptrdiff_t>(below(regions_.size()));
    log("deregister", hold->region.bytes);
    hold->region.deregister();
    regions_.erase(hold);
  }

  void store() {
    const Bytes pages = bytes_of(mapped_extent(false));
    if (pages.empty()) return;
    const Bytes part = part_of(pages);
    log("store", part);
    std::vector<uint8_t> data = noise(part.size());
    std::memcpy(part.data(), data.data(), data.size());
    record(slots_, part, data);
  }

  void access() {
    if (regions_.empty()) return;
    const Hold& hold = regions_[below(regions_.size())];
    const Scene& scene = *hold.scene;
    const Range range = hold.region.at(part_of(hold.region.bytes));
    const Bytes theirs = scene.peer_bytes(range.size());
    std::vector<uint8_t> data = noise(range.size());
    std::memcpy(theirs.data(), data.data(), data.size());
    const size_t verb = below(5);
    log(std::array{"peer's READ of", "SEND from", "peer's WRITE to", "receive into", "READ into"}[verb], range.bytes);
    const ibv_wc_status status = verb == 0   ? scene.peer_runs(kRead, range)
                                 : verb == 1 ? scene.sends(range)
                                 : verb == 2 ? scene.peer_runs(kWrite, range)
                                 : verb == 3 ? scene.receives(range)
                                             : scene.reads_into(range);
    const bool inbound = verb >= 2;
    if (status == kOk)
      return inbound ? record(hold.slots, range.bytes, data) : NEED(matches(hold.slots, range.bytes, theirs));
    bool detached = false;
    each_page(range.bytes, [&](size_t page, size_t, size_t, size_t) {
      detached |= hold.slots[page].tenancy != slots_[page].tenancy;
    });
    NEED(detached && status == (verb == 0 || verb == 2 ? IBV_WC_REM_ACCESS_ERR : IBV_WC_LOC_PROT_ERR));
    if (inbound) accept_part_of(hold.slots, range.bytes, data);
  }

  // After a refusal, each byte of the old frames is as it was, or as the request would have made it.
  void accept_part_of(std::span<const Slot> slots, Bytes range, Bytes data) {
    each_page(range, [&](size_t page, size_t offset, size_t done, size_t length) {
      const std::shared_ptr<Frame>& frame = slots[page].frame;
      const auto* now = std::ranges::find(slots_, frame, &Slot::frame);
      if (now == slots_.end()) return void(frame->known = false);
      const Bytes seen = bytes_of({static_cast<size_t>(now - slots_.begin()), 1});
      for (size_t i = 0; i < length; i++) {
        if (seen[offset + i] == data[done + i]) frame->bytes[offset + i] = data[done + i];
      }
    });
  }

  void check_memory() {
    for (size_t page = 0; page < kSlots; page++) {
      const Frame* frame = slots_[page].frame.get();
      const bool right = frame != nullptr ? std::memcmp(&space_[page * kPage], frame->bytes.data(), kPage) == 0
                                          : !is_mapped(&space_[page * kPage]);
      if (!right) log("found wrong", Extent{page, 1});
      NEED(right);
    }
  }

  // Calls visit(page, offset in it, offset in the range, length).
  void each_page(Bytes range, const std::function<void(size_t, size_t, size_t, size_t)>& visit) const {
    for (size_t done = 0, length = 0; done < range.size(); done += length) {
      const size_t at = &range[done] - space_.data();
      length = std::min(range.size() - done, kPage - at % kPage);
      visit(at / kPage, at % kPage, done, length);
    }
  }

  void record(std::span<const Slot> slots, Bytes range, Bytes data) const {
    each_page(range, [&](size_t page, size_t offset, size_t done, size_t length) {
      std::memcpy(&slots[page].frame->bytes[offset], &data[done], length);
    });
  }

  bool matches(std::span<const Slot> slots, Bytes range, Bytes data) const {
    bool same = true;
    each_page(range, [&](size_t page, size_t offset, size_t done, size_t length) {
      const Frame& frame = *slots[page].frame;
      same &= !frame.known || std::memcmp(&frame.bytes[offset], &data[done], length) == 0;
    });
    return same;
  }

  size_t below(size_t limit) { return random_() % limit; }

  std::vector<uint8_t> noise(size_t size) {
    std::vector<uint64_t> words(size / 8 + 1);
    for (uint64_t value = random_(); uint64_t & word : words) word = value = value * 6364136223846793005 + 1;
    const auto* bytes = reinterpret_cast<const uint8_t*>(words.data());
    return {bytes, bytes + size};
  }

  Extent any_extent() {
    const size_t first = below(kSlots);
    return {first, 1 + below(std::min(kLongest, kSlots - first))};
  }

  // It may be empty.
  Extent mapped_extent(bool in_one_mapping) {
    const Extent most = any_extent();
    const std::span slots = slots_of(most);
    const auto end = std::ranges::find_if(slots, [&](const Slot& slot) {
      return !slot.frame || (in_one_mapping && slot.mapping != slots.front().mapping);
    });
    return {most.first, static_cast<size_t>(end - slots.begin())};
  }

  Bytes part_of(Bytes bytes) {
    const Bytes rest = bytes.subspan(below(4) == 0 ? 0 : below(bytes.size()));
    return rest.first(1 + below(below(2) == 0 ? rest.size() : std::min<size_t>(rest.size(), 300)));
  }

  Bytes bytes_of(Extent extent) const { return pages_of(space_, extent.first, extent.count); }
  std::span<Slot> slots_of(Extent extent) { return std::span(slots_).subspan(extent.first, extent.count); }

  void log(const std::string& what, Extent extent) { log(what, bytes_of(extent)); }
  void log(const std::string& what, Bytes bytes) {
    std::array<char, 100> line{};
    std::snprintf(line.data(), line.size(), "\n    %d: %s %#zx+%#zx", step_, what.c_str(),
                  bytes.empty() ? 0 : bytes.data() - space_.data(), bytes.size());
    history_.emplace_back(line.data());
    if (history_.size() > 30) history_.pop_front();
    std::string text = "in the episode with seed " + std::to_string(seed_);
    for (const std::string& earlier : history_) text += earlier;
    note(std::move(text));
  }

  const std::array<Scene, 2> scenes_;  // as on two rails
  std::mt19937_64 random_;
  uint64_t seed_, serial_ = 0;
  int step_ = 0;
  const Bytes space_ = unused_range(kSlots * kPage);
  std::array<Slot, kSlots> slots_;
  std::vector<Hold> regions_;
  std::optional<Ring> ring_;
  std::optional<Hold> pin_;
  std::deque<std::string> history_;
};

// Stops this process again and again, for as long as it lives.
void start_stopper(uint64_t seed) {
  const pid_t program = getpid();
  if (fork() != 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (std::mt19937_64 random(seed); getppid() == program; usleep(random() % 2000)) {
    kill(program, SIGSTOP);
    usleep(random() % 500);
    kill(program, SIGCONT);
  }
  _exit(0);
}

// A second thread runs a model of its own, in other addresses.
void run_episode(const Run& run, uint64_t seed) {
  if (run.variant == "stopped at random") start_stopper(seed);
  Model model(run, seed);
  const int alone = run.kind == kOneThread ? kSteps : run.kind == kThreaded ? 0 : static_cast<int>(seed % kSteps);
  model.run(alone);
  if (alone < kSteps) {
    const std::jthread other([&] {
      Model second({kOneThread, ""}, ~seed);
      second.run(kSteps - alone);
      second.end();
    });
    model.run(kSteps - alone);
  }
  model.end();
}

CASE("the model of a NIC holds", kOneThread | kThreaded | kThreadAfter, {"running", "stopped at random"}) {
  for (int episode = 0; episode < kEpisodes; episode++) {
    NEED(holds_in_child([&] { run_episode(run, settings().seed + episode); }));
  }
}

}  // namespace
}  // namespace roced::ordinary
