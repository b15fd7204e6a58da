// Bytes move in the order of their requests, whenever the program chooses to poll. Messages are longer than the 64
// bytes that a NIC may deliver inside a completion.
#include <utility>

#include "tests/system/ordinary/scene.h"

namespace roced::ordinary {
namespace {

constexpr size_t kMessage = 200;

// The program has a region of zeroes, whose start is `buffer`. The peer has messages of ones and twos, and a sink.
struct Exchange : Scene {
  explicit Exchange(const Run& run) : Scene(run) { fill(ones.bytes, 1), fill(twos.bytes, 2); }

  // When this returns a message of ones has been placed, since a READ behind it has been answered.
  void deliver_unpolled() const {
    own.receive({buffer});
    peer.post(kSend, ones.first(kMessage), {}, kUnsignaled);
    NEED(peer.run(kRead, sink.first(8), elsewhere) == kOk);
  }

  const Region region = enroll(allocate(0));
  const Range buffer = region.first(kMessage), elsewhere = region.part(800, 8);
  const Range ones = scratch.first(kSize / 2), twos = scratch.part(kSize / 2, kSize / 2);
  const Range sink = scratch.part(kSize, kMessage);
};

CASE("a fenced request sends what a READ before it fetched", kAny, {"SEND", "WRITE", "SEND, unsignaled READ"}) {
  const Exchange x(run);
  const bool signaled = !run.variant.ends_with("READ"), send = run.variant.starts_with("SEND");
  for (const Range& source : {x.ones, x.twos, x.ones}) {
    if (send) x.peer.receive({x.sink});
    x.own.post(kRead, x.buffer, source, signaled ? kSignaled : kUnsignaled);
    x.own.post(send ? kSend : kWrite, x.buffer, x.sink, kFenced);
    NEED(x.own.sent() == kOk && (!signaled || x.own.sent() == kOk) && (!send || x.peer.received() == kOk));
    WANT(all_are(x.sink.bytes, source.bytes[0]));
  }
}

CASE("a request behind a fenced one sends what the READ fetched", kAny) {
  const Exchange x(run);
  x.own.post(kRead, x.buffer, x.ones, kUnsignaled);
  x.own.post(kWrite, {}, x.sink, IBV_SEND_FENCE);
  WANT(x.own.run(kWrite, x.buffer, x.sink) == kOk && all_are(x.sink.bytes, 1));
}

CASE("a fenced request sends what an atomic before it fetched", kAny) {
  const Exchange x(run);
  x.own.post(kFetchAdd, x.buffer.first(8), x.twos, kUnsignaled);
  x.own.post(kWrite, x.buffer.first(8), x.sink, kFenced);
  WANT(x.own.sent() == kOk && all_are(x.sink.bytes.first(8), 2));
}

CASE("an unsignaled READ has landed when a later request completes", kAny) {
  const Exchange x(run);
  x.own.post(kRead, x.buffer, x.ones, kUnsignaled);
  WANT(x.own.run(kWrite, x.elsewhere, x.sink) == kOk && all_are(x.buffer.bytes, 1));
}

CASE("a peer reads a receive buffer that has not been polled", kAny, {"READ", "atomic"}) {
  const Exchange x(run);
  const bool atomic = run.variant == "atomic";
  const Range sink = x.sink.first(atomic ? 8 : kMessage);
  x.own.receive({x.buffer});
  x.peer.post(kSend, x.ones.first(kMessage), {}, kUnsignaled);
  WANT(x.peer.run(atomic ? kFetchAdd : kRead, sink, x.buffer) == kOk && all_are(sink.bytes, 1));
  WANT(x.own.received() == kOk && all_are(x.buffer.bytes.subspan(8), 1) && all_are(x.buffer.bytes, 1) != atomic);
}

CASE("a peer writes over a receive buffer that has not been polled", kAny, {"same key", "another key"}) {
  Exchange x(run);
  const Range target = (run.variant == "same key" ? x.region : x.enroll(x.region.bytes)).part(50, 100);
  x.own.receive({x.buffer});
  x.peer.post(kSend, x.ones.first(kMessage), {}, kUnsignaled);
  NEED(x.peer.run(kWrite, x.twos.first(100), target) == kOk && x.own.received() == kOk);
  WANT(all_are(x.buffer.bytes.first(50), 1) && all_are(target.bytes, 2) && all_are(x.buffer.bytes.last(50), 1));
}

CASE("a peer reaches the result of a READ that has not been polled", kAny, {"READ", "WRITE"}) {
  const Exchange x(run);
  x.peer.receive({});
  x.own.post(kRead, x.buffer, x.ones);
  x.own.post(kSend, {}, {}, IBV_SEND_FENCE);
  NEED(x.peer.received() == kOk);
  if (run.variant == "READ") {
    WANT(x.peer.run(kRead, x.sink, x.buffer) == kOk && all_are(x.sink.bytes, 1));
  } else {
    NEED(x.peer.run(kWrite, x.twos.first(kMessage), x.buffer) == kOk);
  }
  WANT(x.own.sent() == kOk && all_are(x.buffer.bytes, run.variant == "READ" ? 1 : 2));
}

CASE("a receive has landed when a later completion shows on another CQ", kAny) {
  const Exchange x(run);
  x.deliver_unpolled();
  WANT(x.own.run(kWrite, {}, x.sink) == kOk && all_are(x.buffer.bytes, 1));
  fill(x.buffer.bytes, 3);
  WANT(x.own.received() == kOk && all_are(x.buffer.bytes, 3));
}

CASE("a receive buffer is sent on before it is polled", kAny) {
  const Exchange x(run);
  x.deliver_unpolled();
  WANT(x.own.run(kWrite, x.buffer, x.sink) == kOk && all_are(x.sink.bytes, 1));
}

CASE("the later of two messages into one buffer stays", kAny, {"SEND", "READ"}) {
  const Exchange x(run);
  const size_t large = std::min(x.region.size(), x.ones.size());
  for (const auto& [first, second] : {std::pair{kMessage, large}, {large, kMessage}, {kMessage, kMessage}}) {
    if (run.variant == "SEND") {
      x.own.receive({x.region}), x.own.receive({x.region});
      x.peer.post(kSend, x.ones.first(first), {}, kUnsignaled);
      NEED(x.peer.run(kSend, x.twos.first(second)) == kOk && x.own.received() == kOk && x.own.received() == kOk);
    } else {
      x.own.post(kRead, x.region.first(first), x.ones);
      x.own.post(kRead, x.region.first(second), x.twos, kFenced);
      NEED(x.own.sent() == kOk && x.own.sent() == kOk);
    }
    WANT(all_are(x.region.bytes.first(second), 2));
  }
}

CASE("a receive lands once, whatever comes between it and its poll", kAny,
     {"deregister", "fork", "thread", "reset", "destroy"}) {
  const Exchange x(run);
  x.deliver_unpolled();
  if (run.variant == "fork") WANT(holds_in_child([] {}));
  if (run.variant == "thread") start_idle_thread();
  if (run.variant == "reset") x.reconnect();
  if (run.variant == "destroy") NEED(ibv_destroy_qp(x.own.qp) == 0);
  if (run.variant == "deregister") {
    x.region.deregister();
    WANT(all_are(x.buffer.bytes, 1));
    fill(x.buffer.bytes, 3);
    WANT(x.own.received() == kOk && all_are(x.buffer.bytes, 3));
    return;
  }
  if (run.variant == "fork" || run.variant == "thread") NEED(x.own.received() == kOk);
  WANT(all_are(x.buffer.bytes, 1));
}

CASE("a message fills its scatter list in order, and touches nothing else", kAny) {
  const Exchange x(run);
  fill(x.ones.bytes.subspan(30, 70), 4);
  x.own.receive({x.region.part(501, 30), x.region.part(3, 70), x.region.part(200, 300)});
  NEED(x.peer.run(kSend, x.ones.first(kMessage)) == kOk && x.own.received() == kOk);
  for (const auto& [part, value] :
       {std::pair{x.region.part(501, 30), 1}, {x.region.part(3, 70), 4}, {x.region.part(200, 100), 1}}) {
    WANT(all_are(part.bytes, value));
    fill(part.bytes, 0);
  }
  WANT(all_are(x.region.bytes, 0));
}

CASE("a small message obeys its local key", kAny, {"deregistered", "out of bounds", "another context's"}) {
  Exchange x(run);
  const Bytes bytes = x.region.bytes.subspan(300, kMessage);
  const Region wrong = run.variant == "another context's"
                           ? x.peer.enroll(bytes)
                           : x.enroll(bytes.first(run.variant == "deregistered" ? kMessage : kMessage - 1));
  if (run.variant == "deregistered") {
    NEED(x.works(wrong, 0));
    wrong.deregister();
  }
  fill(x.peer_bytes(kMessage), 1);
  WANT(x.sends(wrong.at(bytes)) == IBV_WC_LOC_PROT_ERR && all_are(x.peer_bytes(kMessage), 1));
  WANT(x.reads_into(wrong.at(bytes)) == IBV_WC_LOC_PROT_ERR && bytes.back() == 0);
  WANT(x.receives(wrong.at(bytes)) != kOk && bytes.back() == 0);
}

// Another connection keeps adding to the last word of the source. This finds most on a network with faults.
CASE("READs of a counter that only grows keep their order", kThreaded | kMemfd, {"8 B", "4 KiB"}) {
  constexpr size_t kInFlight = 16;
  Scene reader(run), adder(run);
  const Bytes bytes = reader.allocate(0).first(run.variant == "8 B" ? 8 : kPage);
  const Range source = reader.enroll(bytes), counter = adder.enroll(bytes.last(8));
  const auto slot = [&](size_t read) { return reader.scratch.part(read % kInFlight * kPage, bytes.size()); };
  for (size_t i = 0; i < kInFlight; i++) {
    adder.peer.post(kFetchAdd, adder.scratch.first(8), counter);
    reader.peer.post(kRead, slot(i), source);
  }
  uint64_t before = 0, changes = 0;
  for (size_t read = 0; changes < 500; read++) {
    NEED(reader.peer.sent() == kOk);
    const uint64_t found = *reinterpret_cast<uint64_t*>(slot(read).bytes.last(8).data());
    NEED(found >= before);
    changes += std::exchange(before, found) != found ? 1 : 0;
    reader.peer.post(kRead, slot(read), source);
    for (ibv_wc added{}; ibv_poll_cq(adder.peer.qp->send_cq, 1, &added) == 1;)
      adder.peer.post(kFetchAdd, adder.scratch.first(8), counter);
  }
}

}  // namespace
}  // namespace roced::ordinary
