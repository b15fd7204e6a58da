// Preloaded into a daemon, this stands in for a NIC's interrupts. Each number that is written to the pipe
// $ROCED_TEST_EVENTS goes to the callback that the daemon registered for that DPDK event.
#include <cstdlib>
#include <fstream>
#include <map>
#include <mutex>
#include <thread>

namespace {

using Callback = int (*)(uint16_t port, int event, void* argument, void* result);

struct Registration {
  uint16_t port;
  Callback callback;
  void* argument;
};

std::mutex mutex;
std::map<int, Registration> registrations;

void relay_events() {
  std::fstream pipe(std::getenv("ROCED_TEST_EVENTS"));
  for (int event = 0; pipe >> event;) {
    const std::lock_guard lock(mutex);
    const Registration& to = registrations.at(event);
    to.callback(to.port, event, to.argument, nullptr);
  }
}

}  // namespace

extern "C" int rte_eth_dev_callback_register(uint16_t port, int event, Callback callback, void* argument) {
  const std::lock_guard lock(mutex);
  if (registrations.empty()) std::thread(relay_events).detach();
  registrations[event] = {port, callback, argument};
  return 0;
}
