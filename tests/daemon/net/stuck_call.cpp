// Preloaded into a daemon, this makes the DPDK call that $ROCED_TEST_STUCK names wait for ever. It first
// writes its process id to the file $ROCED_TEST_STUCK_SIGN.
#include <dlfcn.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string_view>

namespace {

template <class... Arguments>
int call_or_stick(const char* name, Arguments... arguments) {
  if (std::string_view(name) == std::getenv("ROCED_TEST_STUCK")) {
    if (std::string_view(name) == "rte_eal_init") std::fputs("stuck here\n", stderr);
    std::ofstream(std::getenv("ROCED_TEST_STUCK_SIGN")) << getpid();
    for (;;) pause();
  }
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
}

}  // namespace

extern "C" {
int rte_eal_init(int count, char** words) { return call_or_stick(__func__, count, words); }
int rte_eth_allmulticast_enable(uint16_t port) { return call_or_stick(__func__, port); }
int rte_eth_dev_reset(uint16_t port) { return call_or_stick(__func__, port); }
int rte_eth_dev_close(uint16_t port) { return call_or_stick(__func__, port); }
}
