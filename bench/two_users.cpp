// The rates of a user with one busy QP and of a user with 32, side by side. Prints "name value" lines. It needs root.
// One thread drives both, since two programs on one core would measure the kernel's scheduler.
#include <fmt/format.h>
#include <unistd.h>

#include "bench/perf/roles.h"
#include "bench/program.h"

namespace roced::perf {
namespace {

constexpr uint32_t kMessageBytes = 65536;

void act_as(uid_t user) {
  if (seteuid(user) != 0) throw std::runtime_error("it needs root, to act as two users");
}

// The daemon takes a context to be of the user who opened it.
struct UserTraffic {
  UserTraffic(uid_t user, uint32_t qps, Options common) : options(std::move(common)) {
    options.qps = qps;
    act_as(user);
    near.emplace(options, "");
    far.emplace(options, Endpoint::device_after(""));
    act_as(0);
    near->connect(far->address());
    far->connect(near->address());
    sender = make_sender(options, *near, kMessageBytes, bandwidth);
  }
  double gbps() const { return bandwidth.rate * kMessageBytes * 8 / 1e9; }

  Options options;
  std::optional<Endpoint> near, far;
  Bandwidth bandwidth;
  std::unique_ptr<Role> sender;
};

void two_users(const Arguments& arguments) {
  if (arguments[0] != "write" && arguments[0] != "read") throw std::invalid_argument("the verb is write or read");
  Options options;
  options.verb = arguments[0] == "read" ? Verb::kRead : Verb::kWrite;
  options.sizes = {kMessageBytes};
  options.tx_depth = 32;
  options.seconds = number_up_to(60'000, arguments[1]) / 1e3;
  const UserTraffic one(4001, 1, options), many(4002, 32, options);
  for (bool first = true, second = true; first || second;) {
    first = first && one.sender->step();
    second = second && many.sender->step();
  }
  fmt::print("one_gbps {:.3f}\nmany_gbps {:.3f}\n", one.gbps(), many.gbps());
}

}  // namespace
}  // namespace roced::perf

int main(int argc, char** argv) {
  return roced::perf::run_program({"two-users", "write|read", "MILLISECONDS"}, argc, argv, roced::perf::two_users);
}
