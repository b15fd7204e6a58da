// Connects QPs in pairs, sends one WRITE each way on each, prints "ready", and leaves them idle until standard input
// ends.
#include "bench/perf/roles.h"
#include "bench/program.h"

namespace roced::perf {
namespace {

void hold_idle_qps(const Arguments& arguments) {
  Options options;
  options.qps = number_up_to(65536, arguments[0]);
  options.sizes = {number_up_to(1 << 30, arguments[1])};
  options.iterations = options.tx_depth = 1;
  Endpoint near(options, ""), far(options, Endpoint::device_after(""));
  near.connect(far.address());
  far.connect(near.address());
  for (Endpoint* end : {&near, &far}) {
    Bandwidth ignored;
    for (const std::unique_ptr<Role> sender = make_sender(options, *end, options.sizes.back(), ignored);
         sender->step();)
      continue;
  }
  std::puts("ready");
  std::fflush(stdout);
  while (std::getchar() != EOF) continue;
}

}  // namespace
}  // namespace roced::perf

int main(int argc, char** argv) {
  return roced::perf::run_program({"idle-qps", "PAIRS", "BYTES"}, argc, argv, roced::perf::hold_idle_qps);
}
