#include "ipc/support/mapping.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

namespace roced::ipc {

Fd make_sealed_memory(const char* name, uint64_t bytes) {
  // Growing a file past this limit raises SIGXFSZ instead of failing.
  rlimit limit{};
  require(getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes <= limit.rlim_cur, EFBIG,
          "the file size limit (ulimit -f) is too low for shared memory");
  Fd fd = Fd::checked(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create");
  if (ftruncate(fd.get(), static_cast<off_t>(bytes)) != 0) throw_errno("sizing shared memory");
  if (fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) throw_errno("sealing memory");
  return fd;
}

Mapping::Mapping(size_t bytes, int flags, int fd, uint64_t offset) : size_(bytes) {
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, fd, static_cast<off_t>(offset));
  if (data == MAP_FAILED) throw_errno("mmap");
  data_ = static_cast<uint8_t*>(data);
}

Mapping::~Mapping() {
  if (data_ != nullptr) munmap(data_, size_);
}

Mapping Mapping::shared(int fd, size_t bytes, uint64_t offset) { return {bytes, MAP_SHARED, fd, offset}; }

Mapping Mapping::anonymous(size_t bytes) { return {bytes, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0}; }

}  // namespace roced::ipc
