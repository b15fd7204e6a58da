#include <regex>

#include "tests/support/daemon.h"

namespace roced::test {
namespace {

TEST_CASE("rdma-core's own Python suite passes, and skips only what the device does not offer") {
  const Output found = shell("dpkg -L python3-pyverbs | grep run_tests.py | xargs dirname | tr -d '\\n'");
  if (found.status != 0) return skip("python3-pyverbs is not installed");
  // Debian compresses the larger files, so the suite does not run in place. The tests of vendors' devices are left out.
  const TemporaryDirectory directory;
  const Output output =
      shell("cd " + directory / "" + " && cp -r " + found.text +
            " tests && gunzip tests/*.gz && rm tests/test_mlx5* tests/test_efa* tests/test_cuda* && " + kRoce +
            " run --private -- /usr/bin/python3 tests/run_tests.py --dev roced0 --gid 0 -v");
  INFO(output.text);
  REQUIRE(output.status == 0);
  std::smatch counts;
  REQUIRE(std::regex_search(output.text, counts, std::regex(R"(Ran (\d+) tests.*\s+OK \(skipped=(\d+)\))")));
  CHECK(std::stoi(counts[1]) - std::stoi(counts[2]) >= 140);

  // QP type 8 is a raw packet QP, and the extended CQ that is refused is one for tag matching. Without root, the
  // tests of raw packet QPs skip themselves before they ask the device.
  const std::regex allowed("Raw Packet|QP type 8|dmabuf|/dev/dri|test_tag_matching|huge pages|by root on Ethernet");
  const std::string& text = output.text;
  int skips = 0;
  for (size_t at = 0; (at = text.find("... skipped ", at + 1)) != std::string::npos; skips++) {
    const size_t name = text.rfind("(tests.", at);
    const std::string name_and_reason =
        text.substr(name, text.find(')', name) - name) + text.substr(at, text.find('\n', at) - at);
    INFO(name_and_reason);
    CHECK(std::regex_search(name_and_reason, allowed));
  }
  CHECK(skips == std::stoi(counts[2]));
}

}  // namespace
}  // namespace roced::test
