// Leads the absolute paths of our devices in /sys and /dev to the daemon's device tree.
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstdlib>

#include "ipc/device_tree.h"
#include "lib/system/discovery/hook.h"

namespace roced::discovery {

bool tree_path(const char* name, PathBuffer& out) {
  const char* socket = secure_getenv("ROCED_SOCKET");
  if (socket == nullptr ||
      std::strlen(socket) + std::strlen(ipc::kDeviceTreeSuffix) + std::strlen(name) + 2 > out.size())
    return false;
  stpcpy(stpcpy(stpcpy(stpcpy(out.data(), socket), ipc::kDeviceTreeSuffix), "/"), name);
  return true;
}

namespace {

// What follows the folder and its slashes, or null if the path is not in it.
const char* within(const char* path, const char* folder) {
  const size_t length = std::strlen(folder);
  if (std::strncmp(path, folder, length) != 0 || (path[length] != '/' && path[length] != '\0')) return nullptr;
  return path + length + std::strspn(path + length, "/");
}

bool exists(const char* path) {
  const int before = errno;
  const bool found = syscall(SYS_faccessat, AT_FDCWD, path, F_OK) == 0;
  errno = before;
  return found;
}

// Whether the daemon has a device with the name that begins `rest`.
bool names_our_device(const char* rest, PathBuffer& buffer) {
  constexpr const char* kListing = "/dev/infiniband/";
  const size_t length = std::strcspn(rest, "/");
  if (*rest == '.' || !tree_path(ipc::kOwnDevices, buffer)) return false;
  if (std::strlen(buffer.data()) + std::strlen(kListing) + length >= buffer.size()) return false;
  std::strncat(std::strcat(buffer.data(), kListing), rest, length);  // NOLINT(*insecureAPI.strcpy): there is room
  return exists(buffer.data());
}

bool is_in_our_pci_domain(const char* path) {
  const char* address = within(path, "/sys/bus/pci/devices");
  if (constexpr const char* kBuses = "/sys/devices/pci"; std::strncmp(path, kBuses, std::strlen(kBuses)) == 0)
    address = path + std::strlen(kBuses);
  return address != nullptr && std::strncmp(address, ipc::kPciDomain, std::strlen(ipc::kPciDomain)) == 0;
}

const char* in_tree(const char* path, const char* top, PathBuffer& buffer) {
  if (!tree_path(top, buffer) || !exists(buffer.data())) return path;
  const size_t used = std::strlen(buffer.data()), length = std::strlen(path);
  if (used + length >= buffer.size()) return path;
  std::memcpy(&buffer[used], path, length + 1);
  return buffer.data();
}

// The listing of infiniband_verbs is left alone unless real devices are hidden: libibverbs finds those by it.
const char* redirect(const char* path, PathBuffer&& buffer = {}) {
  if (path == nullptr || path[0] != '/' || (path[1] != 's' && path[1] != 'd')) return path;
  if (is_in_our_pci_domain(path)) return in_tree(path, ".", buffer);
  const char* rest = within(path, "/sys/class/infiniband");
  if (rest == nullptr) rest = within(path, "/dev/infiniband");
  const bool listing = rest != nullptr && *rest == '\0';
  if (rest == nullptr) rest = within(path, "/sys/class/infiniband_verbs");
  if (rest == nullptr) return path;
  if (ipc::hides_real_devices()) return in_tree(path, ipc::kOwnDevices, buffer);
  return listing || (*rest != '\0' && names_our_device(rest, buffer)) ? in_tree(path, ".", buffer) : path;
}

unsigned mode_of(int flags, va_list rest) {
  return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, unsigned) : 0;
}

}  // namespace
}  // namespace roced::discovery

using roced::discovery::mode_of;
using roced::discovery::redirect;

#define ROCED_REDIRECT(Result, name, parameters, arguments) \
  ROCED_HOOK(Result, name, parameters) { return ROCED_NEXT(name) arguments; }

#define ROCED_REDIRECT_OPEN(name, parameters, ...)     \
  ROCED_HOOK(int, name, parameters) {                  \
    va_list rest;                                      \
    va_start(rest, flags);                             \
    const unsigned mode = mode_of(flags, rest);        \
    va_end(rest);                                      \
    return ROCED_NEXT(name)(__VA_ARGS__, flags, mode); \
  }

// The calls that libc has under two names, for the two sizes of a file offset.
#define ROCED_REDIRECT_SIZED(bits)                                                                            \
  ROCED_REDIRECT_OPEN(open##bits, (const char* path, int flags, ...), redirect(path))                         \
  ROCED_REDIRECT_OPEN(openat##bits, (int at, const char* path, int flags, ...), at, redirect(path))           \
  ROCED_REDIRECT(int, __open##bits##_2, (const char* path, int flags), (redirect(path), flags))               \
  ROCED_REDIRECT(int, __openat##bits##_2, (int at, const char* path, int flags), (at, redirect(path), flags)) \
  ROCED_REDIRECT(void*, fopen##bits, (const char* path, const char* mode), (redirect(path), mode))            \
  ROCED_REDIRECT(int, stat##bits, (const char* path, void* out), (redirect(path), out))                       \
  ROCED_REDIRECT(int, lstat##bits, (const char* path, void* out), (redirect(path), out))                      \
  ROCED_REDIRECT(int, fstatat##bits, (int at, const char* path, void* out, int flags),                        \
                 (at, redirect(path), out, flags))                                                            \
  ROCED_REDIRECT(int, __xstat##bits, (int abi, const char* path, void* out), (abi, redirect(path), out))      \
  ROCED_REDIRECT(int, __lxstat##bits, (int abi, const char* path, void* out), (abi, redirect(path), out))     \
  ROCED_REDIRECT(int, scandir##bits, (const char* path, void* out, void* keep, void* order),                  \
                 (redirect(path), out, keep, order))

// clang-format off
ROCED_REDIRECT_SIZED()
ROCED_REDIRECT_SIZED(64)
ROCED_REDIRECT(void*, opendir, (const char* path), (redirect(path)))
ROCED_REDIRECT(int, chdir, (const char* path), (redirect(path)))
ROCED_REDIRECT(int, access, (const char* path, int mode), (redirect(path), mode))
ROCED_REDIRECT(int, eaccess, (const char* path, int mode), (redirect(path), mode))
ROCED_REDIRECT(int, euidaccess, (const char* path, int mode), (redirect(path), mode))
ROCED_REDIRECT(int, faccessat, (int at, const char* path, int mode, int flags), (at, redirect(path), mode, flags))
ROCED_REDIRECT(int, statx, (int at, const char* path, int flags, unsigned mask, void* out),
               (at, redirect(path), flags, mask, out))
ROCED_REDIRECT(ssize_t, readlink, (const char* path, char* out, size_t size), (redirect(path), out, size))
ROCED_REDIRECT(ssize_t, readlinkat, (int at, const char* path, char* out, size_t size), (at, redirect(path), out, size))
ROCED_REDIRECT(char*, realpath, (const char* path, char* out), (redirect(path), out))
ROCED_REDIRECT(char*, __realpath_chk, (const char* path, char* out, size_t size), (redirect(path), out, size))
ROCED_REDIRECT(ssize_t, getxattr, (const char* path, const char* name, void* out, size_t size),
               (redirect(path), name, out, size))
ROCED_REDIRECT(ssize_t, lgetxattr, (const char* path, const char* name, void* out, size_t size),
               (redirect(path), name, out, size))
// clang-format on
