#include "lib/memory/shared_files.h"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include "lib/memory/engine/raw_system.h"
#include "lib/memory/proc_files.h"

namespace roced::lib {

void SharedFiles::list_open_files() {
  for_each_descriptor([&](int fd, std::string_view name) {
    struct stat status {};
    // Only files in memory have seals, and asking others for their status could wait for a server. The descriptor may
    // be another thread's, so a race detector must not see the call.
    if (!name.starts_with('/') || fcntl(fd, F_GET_SEALS) < 0 || raw_call(SYS_fstat, fd, &status) != 0) return true;
    int& known = open_.try_emplace({status.st_dev, status.st_ino}, -1).first->second;
    if ((fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDWR) known = fd;
    return true;
  });
}

int SharedFiles::find(const Vma& vma) {
  if (!std::exchange(listed_, true)) list_open_files();
  // Closing a second descriptor would drop the program's record locks on the file, so it is opened only if the program
  // has none.
  if (const auto found = open_.find({vma.device, vma.inode}); found != open_.end()) return found->second;
  const std::string path = mapped_path(vma.start);
  struct statfs system {};
  struct stat status {};
  if (!path.starts_with('/') || statfs(path.c_str(), &system) != 0 ||
      (system.f_type != TMPFS_MAGIC && system.f_type != HUGETLBFS_MAGIC) || stat(path.c_str(), &status) != 0 ||
      !S_ISREG(status.st_mode) || status.st_dev != vma.device || status.st_ino != vma.inode) {
    return -1;
  }
  opened_ = ipc::Fd(open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK));
  return fcntl(opened_.get(), F_GET_SEALS) >= 0 ? opened_.get() : -1;
}

}  // namespace roced::lib
