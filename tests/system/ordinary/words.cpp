// What a program sees if it watches memory while a WRITE lands. That takes two processors.
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <sstream>
#include <thread>

#include "tests/system/ordinary/scene.h"

namespace roced::ordinary {
namespace {

// Moves this thread to the next of the processors that it was first allowed.
void next_processor() {
  static cpu_set_t allowed;
  if (CPU_COUNT(&allowed) == 0) NEED(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
  if (CPU_COUNT(&allowed) < 2) skip("watching a WRITE land needs two processors");
  int processor = sched_getcpu();
  do {
    processor = (processor + 1) % CPU_SETSIZE;
  } while (!CPU_ISSET(processor, &allowed));
  cpu_set_t one{};
  CPU_SET(processor, &one);
  NEED(sched_setaffinity(0, sizeof one, &one) == 0);
}

// The variant is "LENGTH at OFFSET". The region starts inside a page.
Range message_for(const Run& run, Scene& scene) {
  size_t length = 0, offset = 0;
  std::string word;
  std::istringstream(run.variant) >> length >> word >> offset;
  const Bytes bytes = scene.allocate(0);
  return scene.enroll(bytes.subspan(offset % 8)).at(bytes.subspan(offset, length));
}

template <class Word>
std::span<const volatile Word> aligned_words(Bytes message) {
  const Bytes aligned = message.subspan(std::min(-address_of(message.data()) % sizeof(Word), message.size()));
  return {reinterpret_cast<const volatile Word*>(aligned.data()), aligned.size() / sizeof(Word)};
}

// Each word is watched for a while in its turn, since a tear lasts only nanoseconds.
constexpr size_t kWordsAtOnce = 16;

template <class Word>
bool any_torn(std::span<const volatile Word> words, size_t turn) {
  bool torn = false;
  for (size_t i = 0; i < std::min(kWordsAtOnce, words.size()); i++) {
    const Word seen = words[(turn * kWordsAtOnce + i) % words.size()];
    torn |= seen != 0 && seen != static_cast<Word>(-1);
  }
  return torn;
}

// The peer keeps changing the message between all zeroes and all ones. Only changes seen between two polls count.
void watch_words(const Run& run) {
  Scene scene(run);
  const Range message = message_for(run, scene);
  fill(scene.scratch.bytes.last(kSize), 0xFF);
  const auto halves = aligned_words<uint32_t>(message.bytes);
  const auto words = aligned_words<uint64_t>(message.bytes);
  const size_t turns = halves.size() / kWordsAtOnce + 1;
  size_t posted = 0, completed = 0, changes = 0, blind = 0, turn = 0;
  const double began = seconds_now();
  while (changes < 50 || turn < turns || (changes < 5000 && seconds_now() - began < 0.05)) {
    while (posted - completed < kQueueDepth - 1) {
      scene.peer.post(kWrite, scene.scratch.part(++posted % 2 * kSize, message.size()), message);
    }
    const size_t before = changes;
    uint32_t last = halves.front();
    for (size_t look = 0; look < 1000; look++) {
      NEED(!any_torn(halves, turn) && !any_torn(words, turn));
      const uint32_t seen = halves.front();
      changes += seen != last ? 1 : 0;
      last = seen;
    }
    turn += changes != before ? 1 : 0;
    blind = changes == before ? blind + 1 : 0;
    if (blind % 16 == 15) next_processor();
    for (ibv_wc wc{}; ibv_poll_cq(scene.peer.qp->send_cq, 1, &wc) == 1; completed++) NEED(wc.status == kOk);
  }
}

CASE("aligned words are never torn", kOneThread | kThreaded | kMalloc | kMemfd,
     {"8 at 64", "4 at 68", "21 at 59", "200 at 8", "203 at 3"}) {
  watch_words(run);
}

CASE("aligned words of a long WRITE are never torn", kOneThread | kThreaded | kMemfd, {"8 at 8192", "5000 at 3000"}) {
  watch_words(run);
}

CASE("aligned words that two packets share are never torn", kOneThread | kThreaded | kMemfd,
     {"3000 at 4100", "5000 at 3003"}) {
  watch_words(run);
}

CASE("aligned words at the start of a page are never torn", kThreaded,
     {"16 at 4096", "28 at 4096", "112 at 4000", "9000 at 16", "9000 at 1032", "3080 at 1040", "5000 at 2075"}) {
  watch_words(run);
}

// As programs do that wait for a message by watching its end.
void watch_the_end(const Run& run) {
  Scene scene(run);
  const Range message = message_for(run, scene), source = scene.scratch.first(message.size());
  const std::atomic_ref end(message.bytes.back());
  const double began = seconds_now();
  for (int round = 1; round < 10 || (round < 1000 && seconds_now() - began < 0.03); round++) {
    const auto value = static_cast<uint8_t>(round);
    fill(source.bytes, value);
    scene.peer.post(kWrite, source, message);
    for (int look = 1; end != value; look++) {
      if (look % 200'000 == 0) next_processor();
    }
    // From the back, where a byte that is late would be.
    for (size_t at = message.size(); at-- > 0;) NEED(message.bytes[at] == value);
    NEED(scene.peer.sent() == kOk);
  }
}

CASE("the end of a WRITE lands last", kOneThread | kThreaded | kMalloc | kMemfd, {"64 at 32", "900 at 3"}) {
  watch_the_end(run);
}

CASE("the end of a long WRITE lands last", kOneThread | kThreaded | kMemfd,
     {"4096 at 8", "4096 at 16", "70001 at 4001"}) {
  watch_the_end(run);
}

// A writer keeps storing a greater number in each word, from the last to the first. So a READ that goes in rising order
// never finds a word that is less than the one before it.
CASE("a READ reads in rising order", kThreaded | kMemfd,
     {"48 at 0", "200 at 8", "504 at 64", "1000 at 0", "5000 at 3000"}) {
  Scene scene(run);
  const Range source = message_for(run, scene);
  const std::span words(reinterpret_cast<uint64_t*>(source.bytes.data()), source.size() / sizeof(uint64_t));
  const std::span found(reinterpret_cast<const uint64_t*>(scene.scratch.bytes.data()), words.size());
  const std::jthread writer([&](const std::stop_token& stop) {
    for (uint64_t number = 1; !stop.stop_requested(); number++) {
      for (size_t at = words.size(); at-- > 0;) std::atomic_ref(words[at]).store(number, std::memory_order_release);
      if (number % 16 == 0) sched_yield();
    }
  });
  const double began = seconds_now();
  for (int round = 0; round < 20 || seconds_now() - began < 0.03; round++)
    NEED(scene.peer_runs(kRead, source) == kOk && std::ranges::is_sorted(found));
}

}  // namespace
}  // namespace roced::ordinary
