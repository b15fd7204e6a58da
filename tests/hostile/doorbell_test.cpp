#include <thread>

#include "ipc/connection.h"
#include "ipc/rings.h"
#include "tests/support/verbs.h"

namespace roced::test {
namespace {

// A context with one QP, made without the library so that the test has its doorbell and rings.
class BareClient {
 public:
  explicit BareClient(const Daemon& daemon) : connection_(daemon.socket()) {
    doorbell_ = map<ipc::Doorbell>(connection_.call(ipc::Open{{}, 0}, {}, &fds_).doorbells);
    const uint32_t pd = connection_.call(ipc::AllocPd{}).value, cq = connection_.call(ipc::CreateCq{{}, 4, 0}).handle;
    qp = connection_.call(ipc::CreateQp{{}, pd, cq, cq, 0, IBV_QPT_RC, 0, {4, 4, 1, 1, 0}});
    sends = map<ipc::QueueHeader>(qp.rings);
  }

  // Returns once the worker has read the doorbell.
  void ring(uint32_t qpn) {
    if (doorbell_->ring(ipc::qp_slot(qpn))) eventfd_write(fds_[2].get(), 1);
    REQUIRE(eventually([&] { return !doorbell_->rung(); }));
  }

  ipc::QpCreated qp{};
  ipc::QueueHeader* sends = nullptr;

 private:
  template <class Layout>
  Layout* map(const ipc::Block& block) {
    const ipc::Mapping& chunk =
        chunks_.emplace_back(ipc::Mapping::shared(fds_[0].get(), block.chunk_bytes, block.chunk_start));
    return reinterpret_cast<Layout*>(chunk.data() + block.offset);
  }

  ipc::Connection connection_;
  std::vector<ipc::Fd> fds_;
  std::deque<ipc::Mapping> chunks_;
  ipc::Doorbell* doorbell_ = nullptr;
};

// A QP that is activated and finds no work sets `unwatched` again within microseconds.
TEST_CASE("a doorbell activates only its own client's QPs") {
  const Daemon daemon("--workers 1");
  BareClient owner(daemon), stranger(daemon);
  owner.sends->unwatched = 0;
  stranger.sends->unwatched = 0;
  stranger.ring(owner.qp.qpn);
  stranger.ring(stranger.qp.qpn);
  REQUIRE(eventually([&] { return stranger.sends->unwatched != 0; }));
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  CHECK(owner.sends->unwatched == 0);
  owner.ring(owner.qp.qpn);
  CHECK(eventually([&] { return owner.sends->unwatched != 0; }));
}

}  // namespace
}  // namespace roced::test
