#include "lib/cm/system.h"

#include <fcntl.h>
#include <rdma/rsocket.h>

#include <cstdarg>

#include "lib/memory/libc_calls.h"
#include "lib/system/loaded.h"

ROCED_EXPORT const char roced_cm_mark = 0;

void* roced::rdmacm::system_symbol_if_any(const char* name) {
  static void* const library = lib::find_loaded(lib::kCmLibrary, lib::Maker::kRdmaCore);
  return library != nullptr ? lib::plain_symbol(library, name) : nullptr;
}

void* roced::rdmacm::system_symbol(const char* name) {
  if (void* symbol = system_symbol_if_any(name)) return symbol;
  lib::tell_user(std::string("this program's librdmacm has no ") + name + "; Roced needs rdma-core 33 or later");
  std::_Exit(127);
}

// Its first call probes the kernel with an id.
ROCED_EXPORT int rdma_getaddrinfo(const char* node, const char* service, const rdma_addrinfo* hints,
                                  rdma_addrinfo** result) {
  ROCED_CM_MAY_FAIL(rdma_getaddrinfo, nullptr, -1);
  return ROCED_CM_SYSTEM(rdma_getaddrinfo, node, service, hints, result);
}

// A library that was linked with -Bsymbolic-functions, as Ubuntu's is, calls its own functions directly, and its
// rsockets would pass us by. So those calls are changed to reach ours, as they would through the PLT.
ROCED_EXPORT int rsocket(int domain, int type, int protocol) {
  using namespace roced::lib;
  [[maybe_unused]] static const bool changed = [] {
    static void* const ours = find_loaded(kCmLibrary, Maker::kRoced);
    const auto replacement_for = [](const void* target) -> const void* {
      Dl_info symbol{};
      if (dladdr(target, &symbol) == 0 || symbol.dli_saddr != target || std::strncmp(symbol.dli_sname, "rdma_", 5) != 0)
        return nullptr;
      const void* replacement = plain_symbol(ours, symbol.dli_sname);
      return replacement != target ? replacement : nullptr;
    };
    if (redirect_own_calls(roced::rdmacm::system_symbol("rsocket"), replacement_for)) return true;
    tell_user(
        "this program's librdmacm calls itself directly, and its code cannot be changed; rsockets will not see Roced");
    return false;
  }();
  return ROCED_CM_SYMBOL(rsocket)(domain, type, protocol);
}

// The rest work over our ids, and at run time would reach the system's library anyway. They are here so that a program
// can be linked against this library alone.
#define ROCED_CM_PASS(Result, function, parameters, arguments) \
  ROCED_EXPORT Result function parameters { return ROCED_CM_SYMBOL(function) arguments; }

// clang-format off
ROCED_CM_PASS(void, rdma_freeaddrinfo, (rdma_addrinfo* list), (list))
ROCED_CM_PASS(const char*, rdma_event_str, (rdma_cm_event_type type), (type))
ROCED_CM_PASS(__be16, rdma_get_src_port, (rdma_cm_id* id), (id))
ROCED_CM_PASS(__be16, rdma_get_dst_port, (rdma_cm_id* id), (id))
ROCED_CM_PASS(int, rbind, (int fd, const sockaddr* address, socklen_t size), (fd, address, size))
ROCED_CM_PASS(int, rlisten, (int fd, int backlog), (fd, backlog))
ROCED_CM_PASS(int, raccept, (int fd, sockaddr* address, socklen_t* size), (fd, address, size))
ROCED_CM_PASS(int, rconnect, (int fd, const sockaddr* address, socklen_t size), (fd, address, size))
ROCED_CM_PASS(int, rshutdown, (int fd, int how), (fd, how))
ROCED_CM_PASS(int, rclose, (int fd), (fd))
ROCED_CM_PASS(ssize_t, rrecv, (int fd, void* data, size_t bytes, int flags), (fd, data, bytes, flags))
ROCED_CM_PASS(ssize_t, rrecvfrom, (int fd, void* data, size_t bytes, int flags, sockaddr* from, socklen_t* size),
              (fd, data, bytes, flags, from, size))
ROCED_CM_PASS(ssize_t, rrecvmsg, (int fd, msghdr* message, int flags), (fd, message, flags))
ROCED_CM_PASS(ssize_t, rsend, (int fd, const void* data, size_t bytes, int flags), (fd, data, bytes, flags))
ROCED_CM_PASS(ssize_t, rsendto, (int fd, const void* data, size_t bytes, int flags, const sockaddr* to, socklen_t size),
              (fd, data, bytes, flags, to, size))
ROCED_CM_PASS(ssize_t, rsendmsg, (int fd, const msghdr* message, int flags), (fd, message, flags))
ROCED_CM_PASS(ssize_t, rread, (int fd, void* data, size_t bytes), (fd, data, bytes))
ROCED_CM_PASS(ssize_t, rreadv, (int fd, const iovec* parts, int count), (fd, parts, count))
ROCED_CM_PASS(ssize_t, rwrite, (int fd, const void* data, size_t bytes), (fd, data, bytes))
ROCED_CM_PASS(ssize_t, rwritev, (int fd, const iovec* parts, int count), (fd, parts, count))
ROCED_CM_PASS(int, rpoll, (pollfd* fds, nfds_t count, int timeout), (fds, count, timeout))
ROCED_CM_PASS(int, rselect, (int count, fd_set* reads, fd_set* writes, fd_set* errors, timeval* timeout),
              (count, reads, writes, errors, timeout))
ROCED_CM_PASS(int, rgetpeername, (int fd, sockaddr* address, socklen_t* size), (fd, address, size))
ROCED_CM_PASS(int, rgetsockname, (int fd, sockaddr* address, socklen_t* size), (fd, address, size))
ROCED_CM_PASS(int, rsetsockopt, (int fd, int level, int name, const void* value, socklen_t size),
              (fd, level, name, value, size))
ROCED_CM_PASS(int, rgetsockopt, (int fd, int level, int name, void* value, socklen_t* size),
              (fd, level, name, value, size))
ROCED_CM_PASS(off_t, riomap, (int fd, void* data, size_t bytes, int access, int flags, off_t offset),
              (fd, data, bytes, access, flags, offset))
ROCED_CM_PASS(int, riounmap, (int fd, void* data, size_t bytes), (fd, data, bytes))
ROCED_CM_PASS(size_t, riowrite, (int fd, const void* data, size_t bytes, off_t offset, int flags),
              (fd, data, bytes, offset, flags))
// clang-format on

ROCED_EXPORT int rfcntl(int fd, int command, ...) {
  va_list rest;
  va_start(rest, command);
  const int flags = command == F_SETFL ? va_arg(rest, int) : 0;
  va_end(rest);
  return ROCED_CM_SYMBOL(rfcntl)(fd, command, flags);
}
