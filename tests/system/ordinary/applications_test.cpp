// Real programs that have threads, their own allocator and a registration cache, or that fork under load.
#include <fstream>

#include "tests/support/daemon.h"

namespace roced::test {
namespace {

using Catch::Contains;

uint64_t frames_of(const Daemon& daemon) { return daemon.count("/workers/0/frames_received"); }

TEST_CASE("UCX moves the right data under jemalloc, with its registration cache on") {
  if (shell("pkg-config --exists ucx jemalloc").status != 0) return skip("needs libucx-dev and libjemalloc-dev");
  const TemporaryDirectory directory;
  const Output built = shell("cc -O1 -fno-builtin " ROCED_SOURCE_DIR "/tests/system/ordinary/ucx_check.c -o " +
                             directory / "check $(pkg-config --libs jemalloc ucx)");
  INFO(built.text);
  REQUIRE(built.status == 0);
  // jemalloc gives freed pages back at once: by discarding them, or by unmapping them.
  const std::string retain = GENERATE("true", "false"), scheme = GENERATE("get_zcopy", "put_zcopy");
  const Daemon daemon;
  const Output output = daemon.roce(
      "run -- env MALLOC_CONF=dirty_decay_ms:0,muzzy_decay_ms:0,retain:" + retain + " UCX_RNDV_SCHEME=" + scheme +
      " UCX_TLS=rc_verbs,ud_verbs UCX_IB_REG_METHODS=rcache UCX_RNDV_THRESH=8k " + directory / "check");
  INFO(output.text);
  CHECK(output.status == 0);
  constexpr uint64_t kBytes = 151'572'624;
  CHECK_THAT(output.text, Contains("right about " + std::to_string(kBytes) + " bytes"));
  CHECK(frames_of(daemon) >= kBytes / 4096);
}

TEST_CASE("a program may call dlerror before Roced's libraries have started") {
  const TemporaryDirectory directory;
  const std::string allocator = GENERATE("", " -Wl,--no-as-needed -ljemalloc");
  REQUIRE(shell("cc -fno-builtin " ROCED_SOURCE_DIR "/tests/system/ordinary/early_dlerror.c -o " + directory / "early" +
                allocator)
              .status == 0);
  const Output output = Daemon().roce("run -- " + directory / "early");
  CHECK(output.status == 0);
  CHECK_THAT(output.text, Contains("undefined symbol: nothing_has_this_name"));
}

// The first save is slowed down so that it outlasts the benchmark, and then cancelled. The second is read back.
constexpr const char* kValkeyScript = R"script(set -ex
valkey-server --port 0 --unixsocket socket --rdma-bind 127.47.91.1 --rdma-port 6379 --save '' \
  --enable-debug-command local --logfile log &
trap 'kill $!; cat log' EXIT
local_cli() { valkey-cli -s socket "$@"; }
cli() { valkey-cli --rdma -h 127.47.91.1 "$@"; }
saving() { local_cli info persistence | grep -q rdb_bgsave_in_progress:1; }
until local_cli ping; do kill -0 $!; sleep 0.02; done

head -c 300000 /dev/urandom >value
cli -x set large <value
cli debug populate 2000
cli config set rdb-key-save-delay 100000
cli bgsave
valkey-benchmark --rdma -h 127.47.91.1 -q -c 8 -n 10000 -d 1000 -t set,get,incr
saving
cli get large | head -c 300000 | cmp value
echo "counted $(cli get counter:__rand_int__)"

cli bgsave cancel
while saving; do sleep 0.02; done
cli config set rdb-key-save-delay 0
digest=$(cli debug digest)
cli bgsave
while saving; do sleep 0.02; done
cli debug reload nosave
[ "$(cli debug digest)" = "$digest" ] && echo "reloaded $(cli dbsize) keys"
)script";

TEST_CASE("Valkey serves its benchmark over RDMA while it saves in the background") {
  const Output built = shell(ROCED_SOURCE_DIR "/scripts/build-valkey");
  if (built.status != 0) return skip("Valkey could not be built: " + built.text);
  const TemporaryDirectory directory;
  std::ofstream(directory / "script") << "cd " << directory / "\nPATH="
                                      << "$(" ROCED_SOURCE_DIR "/scripts/build-valkey)"
                                      << ":$PATH\n"
                                      << kValkeyScript;
  const Daemon daemon;
  const Output output = daemon.roce("run -- sh " + directory / "script");
  INFO(output.text);
  CHECK(output.status == 0);
  CHECK_THAT(output.text, Contains("\ncounted 10000\n") && Contains("\nreloaded 2003 keys\n"));
  CHECK(frames_of(daemon) >= 2 * 30'000);
}

}  // namespace
}  // namespace roced::test
