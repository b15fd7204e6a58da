// The rate of one kind of request between two buffers of one kind of memory, with 128 signaled requests in flight.
// With "fresh-write" the program fills each message just before it posts it, and 16 are in flight, in different slots.
// Prints "name value" lines. Both ends are in this process, and one thread drives them.
#include <fcntl.h>
#include <fmt/format.h>
#include <roced/verbs.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <thread>

#include "bench/perf/endpoint.h"
#include "bench/program.h"

namespace roced::perf {
namespace {

constexpr uint32_t kInFlight = 128, kFreshInFlight = 16, kSmallBuffer = 1000, kLargestMessage = 512 << 10;
constexpr size_t kLargeBuffer = 2 << 20;  // one huge page
constexpr std::chrono::milliseconds kWarmUp(30);

std::span<uint8_t> map(int flags, int file) {
  void* memory = mmap(nullptr, kLargeBuffer, PROT_READ | PROT_WRITE, flags, file, 0);
  if (memory == MAP_FAILED) check(errno, "mmap");
  return {static_cast<uint8_t*>(memory), kLargeBuffer};
}

std::span<uint8_t> map_file(int file) {
  if (file < 0 || ftruncate(file, kLargeBuffer) != 0) check(errno, "making a shared file");
  return map(MAP_SHARED, file);
}

// The memory lasts as long as the process.
std::span<uint8_t> allocate(const std::string& kind) {
  if (kind == "mapped") return {static_cast<uint8_t*>(checked(roced_alloc(kLargeBuffer), "roced_alloc")), kLargeBuffer};
  if (kind == "malloc") return {static_cast<uint8_t*>(checked(std::malloc(kSmallBuffer), "malloc")), kSmallBuffer};
  if (kind == "threaded") return map(MAP_PRIVATE | MAP_ANONYMOUS, -1);
  if (kind == "memfd") return map_file(memfd_create("buffer", 0));
  if (kind == "hugetlb") return map_file(memfd_create("buffer", MFD_HUGETLB));
  if (kind == "shm") return map_file(open("/dev/shm", O_TMPFILE | O_RDWR, 0600));
  throw std::invalid_argument("there is no memory called '" + kind + "'");
}

ibv_wr_opcode opcode_of(const std::string& verb) {
  if (verb == "write" || verb == "fresh-write") return IBV_WR_RDMA_WRITE;
  if (verb == "read") return IBV_WR_RDMA_READ;
  if (verb == "send") return IBV_WR_SEND;
  throw std::invalid_argument("there is no verb called '" + verb + "'");
}

// Messages take turns among slots that do not touch, so that no two copies can be merged or left out.
class Buffer {
 public:
  Buffer(const Endpoint& end, std::span<uint8_t> bytes, uint32_t size, uint32_t least_slots)
      : bytes_(bytes), size_(size), slots_(std::max(least_slots, (kSmallBuffer + size) / (2 * size))) {
    if ((2 * slots_ - 1) * size > bytes.size()) throw std::invalid_argument("the message is too large for that memory");
    std::ranges::generate(bytes, std::minstd_rand(std::random_device()()));
    region_ = checked(ibv_reg_mr(end.pd(), bytes.data(), bytes.size(),
                                 IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ),
                      "ibv_reg_mr");
  }

  uint32_t rkey() const { return region_->rkey; }
  ibv_sge sge(uint32_t message) const {
    return {reinterpret_cast<uint64_t>(slot(message).data()), size_, region_->lkey};
  }
  void fill(uint32_t message) const { std::memset(slot(message).data(), static_cast<uint8_t>(message), size_); }
  bool same_slots_as(const Buffer& other) const {
    for (uint32_t i = 0; i < slots_; i++) {
      if (!std::ranges::equal(slot(i), other.slot(i))) return false;
    }
    return true;
  }

 private:
  std::span<uint8_t> slot(uint32_t message) const { return bytes_.subspan(message % slots_ * 2 * size_, size_); }

  std::span<uint8_t> bytes_;
  uint32_t size_, slots_;
  ibv_mr* region_ = nullptr;
};

class Traffic {
 public:
  Traffic(const Options& options, const std::string& memory, ibv_wr_opcode opcode, bool fresh)
      : opcode_(opcode),
        fresh_(fresh),
        near_(options, ""),
        far_(options, Endpoint::device_after("")),
        local_(near_, allocate(memory), options.sizes.back(), fresh ? kFreshInFlight : 2),
        remote_(far_, allocate(memory), options.sizes.back(), fresh ? kFreshInFlight : 2),
        receives_(options.rx_depth) {
    near_.connect(far_.address());
    far_.connect(near_.address());
    // An endpoint starts with receives into a buffer of its own, which must be used up before anything counts.
    while (posted_ < 2 * options.rx_depth) run(kWarmUp);
  }

  // Gives messages a second.
  double run(std::chrono::milliseconds duration) {
    const uint32_t before = completed_;
    const Clock::time_point start = Clock::now();
    for (uint32_t pass = 0; pass % 64 != 0 || Clock::now() - start < duration; pass++) {
      while (posted_ - completed_ < (fresh_ ? kFreshInFlight : kInFlight)) post();
      poll();
    }
    while (completed_ != posted_ || (opcode_ == IBV_WR_SEND && received_ != posted_)) poll();
    return (completed_ - before) / std::chrono::duration<double>(Clock::now() - start).count();
  }

  bool data_arrived() const { return local_.same_slots_as(remote_); }

 private:
  void post() {
    if (fresh_) local_.fill(posted_);
    ibv_sge sge = local_.sge(posted_);
    ibv_send_wr wr{};
    wr.sg_list = &sge;
    wr.num_sge = 1;
    wr.opcode = opcode_;
    wr.send_flags = IBV_SEND_SIGNALED;
    wr.wr.rdma = {remote_.sge(posted_++).addr, remote_.rkey()};
    near_.post(0, wr);
  }

  void poll() {
    const size_t done = near_.poll_sends().size();
    completed_ += done;
    if (opcode_ != IBV_WR_SEND) return;
    // Receives are reposted at least as fast as sends complete, so the queue never runs dry.
    while (received_ < completed_) {
      for (size_t count = far_.poll_receives().size(); count > 0; count--, received_++) {
        ibv_sge sge = remote_.sge(receives_++);
        ibv_recv_wr wr{0, nullptr, &sge, 1};
        ibv_recv_wr* bad = nullptr;
        check(ibv_post_recv(far_.qp(0), &wr, &bad), "ibv_post_recv");
      }
    }
  }

  ibv_wr_opcode opcode_;
  bool fresh_;
  Endpoint near_, far_;
  Buffer local_, remote_;
  uint32_t receives_, posted_ = 0, completed_ = 0, received_ = 0;
};

void memory_paths(const Arguments& arguments) {
  const std::string& memory = arguments[0];
  const ibv_wr_opcode opcode = opcode_of(arguments[1]);
  Options options;
  options.verb = opcode == IBV_WR_SEND ? Verb::kSend : Verb::kWrite;
  options.sizes = {number_up_to(kLargestMessage, arguments[2])};
  options.tx_depth = kInFlight;
  options.rx_depth = 4 * kInFlight;
  options.inline_size = 0;
  const std::chrono::milliseconds duration(number_up_to(60'000, arguments[3]));
  if (memory == "threaded") std::thread(pause).detach();

  Traffic traffic(options, memory, opcode, arguments[1] == "fresh-write");
  const double rate = traffic.run(duration);
  if (!traffic.data_arrived()) throw std::runtime_error("the two buffers differ");
  fmt::print("mpps {:.4f}\ngbps {:.3f}\n", rate / 1e6, rate * options.sizes.back() * 8 / 1e9);
}

}  // namespace
}  // namespace roced::perf

int main(int argc, char** argv) {
  return roced::perf::run_program({"memory-paths", "mapped|threaded|malloc|shm|memfd|hugetlb",
                                   "write|fresh-write|read|send", "BYTES", "MILLISECONDS"},
                                  argc, argv, roced::perf::memory_paths);
}
