// Preloaded into a daemon, this refuses every datagram that asks for UDP_SEGMENT, with the errno $ROCED_TEST_ERRNO.
// gVisor does so with EINVAL, and Linux with EIO where a route has IPsec. Both accept the socket option.
#include <netinet/in.h>
#include <netinet/udp.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

namespace {

bool is_segmented(msghdr& message) {
  for (cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr; header = CMSG_NXTHDR(&message, header)) {
    if (header->cmsg_level == IPPROTO_UDP && header->cmsg_type == UDP_SEGMENT) return true;
  }
  return false;
}

}  // namespace

extern "C" int sendmmsg(int socket, mmsghdr* messages, unsigned count, int flags) {
  unsigned plain = 0;
  while (plain < count && !is_segmented(messages[plain].msg_hdr)) plain++;
  if (plain != 0) return static_cast<int>(syscall(SYS_sendmmsg, socket, messages, plain, flags));
  errno = std::atoi(std::getenv("ROCED_TEST_ERRNO"));
  return -1;
}
