#include <filesystem>
#include <fstream>

#include "tests/support/common.h"

namespace roced::test {
namespace {

Output check_include(const std::string& file, const std::string& header) {
  const TemporaryDirectory tree;
  std::filesystem::create_directories(std::filesystem::path(tree / file).parent_path());
  std::ofstream(tree / file) << "#include <vector>\n#include " << header << "\n";
  return shell("cd " + tree / "" + " && " ROCED_SOURCE_DIR "/scripts/check-includes " + file);
}

TEST_CASE("lint accepts an include that points down or stays in its folder") {
  const auto [file, header] = GENERATE(table<std::string, std::string>({{"daemon/worker/a.h", R"("daemon/wire/b.h")"},
                                                                        {"daemon/net/dpdk/a.h", R"("daemon/net/b.h")"},
                                                                        {"lib/verbs/a.h", R"("ipc/support/b.h")"},
                                                                        {"tests/a.h", R"("daemon/server/b.h")"}}));
  const Output output = check_include(file, header);
  CHECK(output.text.empty());
  CHECK(output.status == 0);
}

TEST_CASE("lint names an include that points up, or joins the library and the daemon") {
  const auto [file, header, fault] = GENERATE(table<std::string, std::string, std::string>(
      {{"daemon/wire/a.h", R"("daemon/keys/b.h")", "daemon/keys is above daemon/wire"},
       {"daemon/net/dpdk/a.h", "<daemon/worker/b.h>", "daemon/worker is above daemon/net"},
       {"lib/datapath/a.h", R"("lib/verbs/b.h")", "lib/verbs is above lib/datapath"},
       {"ipc/support/a.h", R"("ipc/b.h")", "ipc is above ipc/support"},
       {"tools/a.h", R"("tests/b.h")", "tests is above tools"},
       {"lib/verbs/a.h", R"("daemon/wire/b.h")", "meet only in ipc/"},
       {"daemon/server/a.h", R"("lib/system/b.h")", "meet only in ipc/"},
       {"daemon/server/a.h", "<roced/verbs.h>", "meet only in ipc/"},
       {"daemon/wire/a.h", R"("../keys/b.h")", "from the root of the tree"},
       {"daemon/server/a.h", R"("daemon/new/b.h")", "not in the list"}}));
  const Output output = check_include(file, header);
  CHECK_THAT(output.text, Catch::StartsWith(file + ":2: ") && Catch::Contains(fault));
  CHECK(output.status == 1);
}

}  // namespace
}  // namespace roced::test
