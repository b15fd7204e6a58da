#include "tests/system/ordinary/kernel.h"

#include <poll.h>
#include <sys/uio.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <fstream>
#include <iterator>
#include <sstream>
#include <thread>

namespace roced::ordinary {

Bytes fill(Bytes bytes, uint8_t value) {
  std::memset(bytes.data(), value, bytes.size());
  return bytes;
}

bool all_are(Bytes bytes, uint8_t value) {
  return bytes.empty() || (bytes[0] == value && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

bool none_is(Bytes bytes, uint8_t value) { return std::memchr(bytes.data(), value, bytes.size()) == nullptr; }

Bytes unused_range(size_t size) {
#if defined(__SANITIZE_ADDRESS__)
  static std::atomic<uintptr_t> next = uintptr_t{1} << 45;  // above its shadow
#else
  static std::atomic<uintptr_t> next = uintptr_t{1} << 36;
#endif
  return {reinterpret_cast<uint8_t*>(next.fetch_add(2 * (size / kPage + 1) * kPage)), size};
}

Bytes map_at(Bytes range, uint8_t value) {
  NEED(mmap(range.data(), range.size(), kReadWrite, kAnonymous | MAP_FIXED_NOREPLACE, -1, 0) == range.data());
  return fill(range, value);
}

int mapping_count() {
  std::ifstream maps("/proc/self/maps");
  NEED(maps.good());
  return static_cast<int>(std::count(std::istreambuf_iterator<char>(maps), {}, '\n'));
}

bool is_mapped(const uint8_t* page) {
  unsigned char resident = 0;
  return mincore(const_cast<uint8_t*>(page), kPage, &resident) == 0;
}

std::set<std::string> flags_at(const void* address) {
  std::ifstream smaps("/proc/self/smaps");
  bool inside = false;
  for (std::string line; std::getline(smaps, line);) {
    uintptr_t start = 0, end = 0;
    if (std::sscanf(line.c_str(), "%lx-%lx ", &start, &end) == 2) {
      inside = start <= address_of(address) && address_of(address) < end;
    } else if (inside && line.starts_with("VmFlags:")) {
      std::istringstream words(line.substr(line.find(' ')));
      return {std::istream_iterator<std::string>(words), {}};
    }
  }
  return {};
}

long through_libc(long number, long a, long b, long c, long d, long e) { return syscall(number, a, b, c, d, e, 0L); }

long by_instruction(long number, long a, long b, long c, long d, long e) {
#if defined(__x86_64__)
  register long r10 asm("r10") = d, r8 asm("r8") = e, r9 asm("r9") = 0;
  asm volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9) : "rcx", "r11", "memory");
  const long result = number;
#elif defined(__aarch64__)
  register long x8 asm("x8") = number, x0 asm("x0") = a, x1 asm("x1") = b, x2 asm("x2") = c;
  register long x3 asm("x3") = d, x4 asm("x4") = e, x5 asm("x5") = 0;
  asm volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
  const long result = x0;
#else
  const long result = -ENOSYS;
  skip("the system call instruction of this processor is not known");
#endif
  if (result >= 0) return result;
  errno = static_cast<int>(-result);
  return -1;
}

void start_idle_thread() {
  std::thread([] {
    for (;;) pause();
  }).detach();
}

bool readable(int fd, int milliseconds) {
  pollfd wanted{fd, POLLIN, 0};
  return poll(&wanted, 1, milliseconds) == 1;
}

double seconds_now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

Ring::Ring(SystemCall call)
    : call_(call),
      fd_(static_cast<int>(call(SYS_io_uring_setup, 1, address_of(&parameters_), 0, 0, 0))),
      file_(memfd_create("data", 0)) {
  if (fd_ < 0) skip("io_uring is not allowed here");
  queues_ = static_cast<uint8_t*>(mmap(nullptr, kPage, kReadWrite, MAP_SHARED, fd_, IORING_OFF_SQ_RING));
  request_ = static_cast<io_uring_sqe*>(mmap(nullptr, kPage, kReadWrite, MAP_SHARED, fd_, IORING_OFF_SQES));
  NEED(file_ >= 0 && queues_ != MAP_FAILED && request_ != MAP_FAILED);
}

void Ring::pin(Bytes buffer) {
  const iovec range{buffer.data(), buffer.size()};
  // The kernel frees the rings of ended processes a little later, and until then they count against the user's limit.
  long result = 0;
  while ((result = call_(SYS_io_uring_register, fd_, IORING_REGISTER_BUFFERS, address_of(&range), 1, 0)) != 0 &&
         errno == ENOMEM) {
    usleep(10'000);
  }
  NEED(result == 0);
}

void Ring::unpin() { NEED(call_(SYS_io_uring_register, fd_, IORING_UNREGISTER_BUFFERS, 0, 0, 0) == 0); }

void Ring::store(Bytes part, const std::vector<uint8_t>& data) const {
  NEED(pwrite(file_, data.data(), data.size(), 0) == std::ssize(data));
  transfer(IORING_OP_READ_FIXED, part);
}

std::vector<uint8_t> Ring::load(Bytes part) const {
  transfer(IORING_OP_WRITE_FIXED, part);
  std::vector<uint8_t> data(part.size());
  NEED(pread(file_, data.data(), data.size(), 0) == std::ssize(data));
  return data;
}

void Ring::transfer(uint8_t opcode, Bytes part) const {
  const auto index = [&](uint32_t offset) { return std::atomic_ref(*reinterpret_cast<uint32_t*>(queues_ + offset)); };
  *request_ = {};
  request_->opcode = opcode;
  request_->fd = file_;
  request_->addr = address_of(part.data());
  request_->len = part.size();
  index(parameters_.sq_off.tail)++;
  NEED(call_(SYS_io_uring_enter, fd_, 1, 1, IORING_ENTER_GETEVENTS, 0) == 1);
  while (index(parameters_.cq_off.head) == index(parameters_.cq_off.tail))  // a stop ends the wait
    call_(SYS_io_uring_enter, fd_, 0, 1, IORING_ENTER_GETEVENTS, 0);
  const auto* results = reinterpret_cast<io_uring_cqe*>(queues_ + parameters_.cq_off.cqes);
  NEED(results[index(parameters_.cq_off.head) % parameters_.cq_entries].res == std::ssize(part));
  index(parameters_.cq_off.head)++;
}

}  // namespace roced::ordinary
