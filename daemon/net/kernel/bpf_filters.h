// Loads the programs in bpf/, which pick out an interface's UDP 4791 for chosen addresses and leave all else to the
// kernel. Each is attached through a descriptor, so it goes when the process does, however that ends. Failures throw
// ipc::Error.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "daemon/wire/packet.h"
#include "ipc/support/fd.h"

struct bpf_object;

namespace roced::net {

class BpfFilter {
 public:
  // They must be sorted.
  void set_addresses(const std::vector<wire::Gid>& addresses);

 protected:
  BpfFilter();

  // Replaces the object with one that the kernel has not seen yet.
  void open(std::span<const uint8_t> elf);
  int program_fd() const;

  std::unique_ptr<bpf_object, void (*)(bpf_object*)> object_;
  ipc::Fd link_;

 private:
  std::vector<wire::Gid> admitted_;
};

// Steers those frames to AF_XDP sockets.
class XdpFilter : public BpfFilter {
 public:
  explicit XdpFilter(uint32_t queues);

  // In the interface's driver if that can, and otherwise, if `or_generic`, in the kernel's slower common code.
  void attach(uint32_t ifindex, bool or_generic);
  void set_socket(uint32_t queue, int socket);
};

// Discards those frames once packet sockets have their copy, which spares them the way through IP and UDP. It needs
// Linux 6.6.
class DiscardingFilter : public BpfFilter {
 public:
  explicit DiscardingFilter(uint32_t ifindex);
};

}  // namespace roced::net
