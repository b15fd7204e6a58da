// What valgrind says about a program is about that program.
#include "tests/support/programs.h"

namespace roced::test {
namespace {

using Catch::Contains;

const std::string kValgrind = "valgrind -q --error-exitcode=99 ";

TEST_CASE_METHOD(ProgramsFixture, "valgrind finds no error in our libraries, or in what arrives through them") {
  if (!installed("valgrind")) return;
  const std::string leaks = "--leak-check=full --errors-for-leak-kinds=definite ";
  succeed(kUnderRoce + kRunPair + " " + kValgrind + leaks + "ibv_rc_pingpong -g 0 -c -e -n 20 -s 300000");
  run_pair(kValgrind + "rping -s -V -C 3", kValgrind + "rping -c -V -C 3 -a 127.47.91.1");
}

TEST_CASE_METHOD(ProgramsFixture, "valgrind still finds a program's own errors in registered memory") {
  if (!installed("valgrind")) return;
  const TemporaryDirectory directory;
  std::ofstream(directory / "wrong.c") << R"(
    #include <infiniband/verbs.h>
    #include <stdlib.h>
    int main(void) {
      char* buffer = malloc(100);
      ibv_reg_mr(ibv_alloc_pd(ibv_open_device(ibv_get_device_list(NULL)[0])), buffer, 100, IBV_ACCESS_LOCAL_WRITE);
      buffer[100] = 1;
    })";
  succeed("cd " + directory / "" + " && cc -w wrong.c -libverbs");
  const std::string text = daemon().roce("run -- valgrind " + directory / "a.out").text;
  CHECK_THAT(text, Contains("Invalid write of size 1") && Contains("1 errors from 1 contexts"));
}

}  // namespace
}  // namespace roced::test
