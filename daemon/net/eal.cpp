#include "daemon/net/eal.h"

#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_lcore.h>
#include <sched.h>

#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include "ipc/error.h"

namespace roced::net {
namespace {

// The EAL insists on making a directory even when it will write nothing there.
class RuntimeDirectory {
 public:
  RuntimeDirectory() {
    const char* temporary = secure_getenv("TMPDIR");
    path_ = std::string(temporary != nullptr && *temporary != '\0' ? temporary : "/tmp") + "/roced-eal-XXXXXX";
    if (mkdtemp(path_.data()) == nullptr) ipc::throw_errno("cannot make the temporary directory " + path_);
    setenv("RUNTIME_DIRECTORY", path_.c_str(), 1);
  }
  RuntimeDirectory(const RuntimeDirectory&) = delete;
  RuntimeDirectory& operator=(const RuntimeDirectory&) = delete;
  ~RuntimeDirectory() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

 private:
  std::string path_;
};

}  // namespace

Eal::Eal(size_t megabytes) {
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof allowed, &allowed);
  std::vector<std::string> words{"roced",
                                 "--no-huge",
                                 "-m",
                                 std::to_string(megabytes),
                                 "--no-shconf",
                                 "--no-pci",
                                 "--no-telemetry",
                                 "--log-level=*:error",
                                 "--lcores=0@" + std::to_string(sched_getcpu())};
  std::vector<char*> arguments;
  arguments.reserve(words.size());
  for (std::string& word : words) arguments.push_back(word.data());

  const RuntimeDirectory directory;
  if (rte_eal_init(static_cast<int>(arguments.size()), arguments.data()) < 0) {
    throw ipc::Error(rte_errno, std::string("DPDK did not start: ") + rte_strerror(rte_errno));
  }
  // The EAL pins its caller, and every later thread would inherit that.
  sched_setaffinity(0, sizeof allowed, &allowed);
}

Eal::~Eal() { rte_eal_cleanup(); }

// A thread that DPDK has no room for still works, through the shared pool.
void register_thread() { rte_thread_register(); }

}  // namespace roced::net
