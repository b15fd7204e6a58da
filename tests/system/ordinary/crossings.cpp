// Order holds where two kinds of memory, two contexts or two threads meet. A fault here shows only at some timings, so
// each case runs many rounds.
#include <sched.h>

#include <atomic>
#include <thread>

#include "tests/system/ordinary/scene.h"

namespace roced::ordinary {
namespace {

constexpr uint64_t kRounds = 150;

std::atomic_ref<uint64_t> word_at(const Range& range) {
  return std::atomic_ref(*reinterpret_cast<uint64_t*>(range.bytes.data()));
}

void spin_for(double seconds) {
  for (const double end = seconds_now() + seconds; seconds_now() < end;) continue;
}

CASE("a WRITE that is posted some time after a fence sends what the READ fetched", kAny,
     {"inline fence", "empty fence"}) {
  Scene scene(run);
  const Range middle = scene.enroll(scene.allocate(0)).first(8), source = scene.scratch.first(8);
  const Range sink = scene.scratch.part(kPage, 8), note = scene.scratch.part(2 * kPage, 8);
  const bool is_inline = run.variant == "inline fence";
  for (uint64_t round = 1; round <= kRounds; round++) {
    word_at(source) = round;
    scene.own.post(kRead, middle, source, kUnsignaled);
    scene.own.post(kWrite, is_inline ? source : Range{}, note, IBV_SEND_FENCE | (is_inline ? IBV_SEND_INLINE : 0));
    spin_for(static_cast<double>(round % 40) * 1e-6);
    NEED(scene.own.run(kWrite, middle, sink) == kOk && word_at(sink) == round);
  }
}

// The peer SENDs over one rail, waits for that to complete, and then uses the same bytes over the other.
CASE("a second context finds a receive that has not been polled", kAny, {"WRITE", "READ", "atomic"}) {
  Scene first(run), second(run);
  const Bytes bytes = first.allocate(0).first(8);
  const Region one = first.enroll(bytes), two = second.enroll(bytes);
  const ibv_wr_opcode opcode = run.variant == "WRITE" ? kWrite : run.variant == "READ" ? kRead : kFetchAdd;
  for (uint64_t round = 1; round <= kRounds; round++) {
    word_at(first.scratch) = 2 * round;
    word_at(second.scratch) = 2 * round + 1;
    first.own.receive({one});
    NEED(first.peer.run(kSend, first.scratch.first(8)) == kOk && second.peer_runs(opcode, two) == kOk);
    NEED(first.own.received() == kOk && word_at(one) == (opcode == kRead ? 2 * round : 2 * round + 1));
    NEED(opcode == kWrite || word_at(second.scratch) == 2 * round);
  }
}

// Both go over one QP. The program watches the flag, and polls only afterwards.
CASE("a flag follows its message", kAny,
     {"SEND, private flag", "SEND, shared flag", "WRITE, private flag", "WRITE, shared flag",
      "SEND, atomic shared flag"}) {
  Scene scene(run), other({run.variant.ends_with("shared flag") ? kMemfd : kOneThread, ""});
  const Region data = scene.enroll(scene.allocate(0));
  const Range flag = scene.enroll(other.allocate(0)).first(8), count = scene.scratch.part(kSize, 8);
  const bool send = run.variant.starts_with("SEND"), atomic = run.variant.find("atomic") != std::string::npos;
  for (uint64_t round = 1; round <= kRounds / 3; round++) {
    const Range message = data.first(round % 2 == 0 ? data.size() : 8), source = scene.scratch.first(message.size());
    fill(source.bytes, round);
    word_at(count) = round;
    if (send) scene.own.receive({message});
    scene.peer.post(send ? kSend : kWrite, source, message, kUnsignaled);
    scene.peer.post(atomic ? kFetchAdd : kWrite, count, flag);
    while (word_at(flag) != round) sched_yield();
    NEED(message.bytes.back() == round && all_are(message.bytes, round));
    NEED(scene.peer.sent() == kOk && (!send || scene.own.received() == kOk));
  }
}

CASE("a watched READ lands while the peer keeps its QP busy", kAny) {
  Scene scene(run);
  const Region busy = scene.enroll(scene.allocate(0)), sink = scene.enroll(scene.allocate(0));
  const Range source = scene.scratch.part(kSize, 8);
  const auto write = [&] { scene.peer.post(kWrite, scene.scratch.first(busy.size()), busy); };
  word_at(source) = 7;
  for (size_t i = 0; i < kQueueDepth - 1; i++) write();
  scene.own.post(kRead, sink.first(8), source);
  for (size_t writes = 0; word_at(sink) != 7; writes++, write()) NEED(scene.peer.sent() == kOk && writes < 20'000);
  WANT(scene.own.sent() == kOk);
}

// Each touches only what its own completions give it, so a race detector must have nothing to say.
CASE("one thread polls for sends while another polls for receives", kOneThread | kMalloc | kMemfd) {
  Scene scene(run);
  const Range inbox = scene.enroll(scene.allocate(0)).first(200), outbox = scene.enroll(scene.allocate(0)).first(200);
  const std::jthread receiver([&] {
    for (uint64_t round = 1; round <= kRounds; round++) {
      scene.own.receive({inbox});
      fill(scene.peer_bytes(inbox.size()), round);
      NEED(scene.peer.run(kSend, scene.scratch.first(inbox.size())) == kOk);
      NEED(scene.own.received() == kOk && all_are(inbox.bytes, round));
    }
  });
  const Range sink = scene.scratch.part(kSize, outbox.size());
  for (uint64_t round = 1; round <= kRounds; round++) {
    fill(outbox.bytes, round);
    NEED(scene.own.run(kWrite, outbox, sink) == kOk && all_are(sink.bytes, round));
  }
}

}  // namespace
}  // namespace roced::ordinary
