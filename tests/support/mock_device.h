#pragma once

#include "tests/support/common.h"

namespace roced::test {

// What the kernel would show for a Soft-RoCE device, rxe7. Opening it fails, in the system's library.
class MockDevice {
 public:
  MockDevice() {
    REQUIRE(shell("cd " + sys_ / "" +
                  " && mkdir -p class/infiniband_verbs/uverbs77 class/infiniband/rxe7 && cd class"
                  " && echo 6 >infiniband_verbs/abi_version && echo rxe7 >infiniband_verbs/uverbs77/ibdev"
                  " && echo 2 >infiniband_verbs/uverbs77/abi_version && echo 231:9999 >infiniband_verbs/uverbs77/dev"
                  " && echo '1: CA' >infiniband/rxe7/node_type && echo 0123:4567:89ab:cdef >infiniband/rxe7/node_guid")
                .status == 0);
  }

  // False, and the test skipped, if it does not.
  bool works() const {
    if (run("ibv_devices").find("rxe7") != std::string::npos) return true;
    skip("the mock device needs user namespaces, and a kernel that lists no RDMA devices of its own");
    return false;
  }

  // libibverbs also wants a file in /dev, which a mount namespace supplies.
  std::string run(const std::string& command) const {
    return shell("SYSFS_PATH=" + sys_ / "" +
                 " unshare --map-root-user --mount sh -c 'mount -t tmpfs none /dev && "
                 "mkdir /dev/infiniband && touch /dev/infiniband/uverbs77 && " +
                 command + "'")
        .text;
  }

 private:
  TemporaryDirectory sys_;
};

}  // namespace roced::test
