#include "tests/hostile/slow_file.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "ipc/socket.h"

namespace roced::test {
namespace {

// The body of the reply, or nothing for a request that is not supported.
std::optional<std::string> answer_fuse(const fuse_in_header& request, SlowFile::Controls& controls) {
  if (request.opcode == FUSE_READ || request.opcode == FUSE_FLUSH || request.opcode == FUSE_STATFS) {
    if (controls.hung || controls.delay_ms != 0) controls.kept_waiting++;
    usleep(1000 * controls.delay_ms);
    while (controls.hung) usleep(1000);
  }
  fuse_init_out start{};
  start.major = FUSE_KERNEL_VERSION;
  start.minor = FUSE_KERNEL_MINOR_VERSION;
  fuse_attr_out file{};
  file.attr_valid = 1000;
  file.attr.ino = file.attr.nlink = 1;
  file.attr.mode = S_IFREG | 0666;
  file.attr.size = SlowFile::kBytes;
  switch (request.opcode) {
    case FUSE_INIT: return std::string(ipc::bytes_of(start));
    case FUSE_GETATTR: return std::string(ipc::bytes_of(file));
    case FUSE_OPEN: return std::string(sizeof(fuse_open_out), '\0');
    case FUSE_READ: return std::string(reinterpret_cast<const fuse_read_in*>(&request + 1)->size, '\0');
    case FUSE_FLUSH: return "";
    default: return std::nullopt;
  }
}

bool serve_fuse(int device, SlowFile::Controls& controls) {
  std::vector<uint64_t> buffer(1 << 15);
  while (read(device, buffer.data(), buffer.size() * sizeof buffer[0]) > 0) {
    const auto& request = *reinterpret_cast<const fuse_in_header*>(buffer.data());
    const std::optional<std::string> body = answer_fuse(request, controls);
    const fuse_out_header head{static_cast<uint32_t>(sizeof head + body.value_or("").size()), body ? 0 : -ENOSYS,
                               request.unique};
    const std::string reply = std::string(ipc::bytes_of(head)) + body.value_or("");
    std::ignore = write(device, reply.data(), reply.size());  // some requests take no reply
  }
  return true;
}

}  // namespace

SlowFile::SlowFile() {
  const ipc::Fd device(::open("/dev/fuse", O_RDWR | O_CLOEXEC)), maker(fsopen("fuse", FSOPEN_CLOEXEC));
  if (!device || !maker) {
    skip("mounting a FUSE file needs /dev/fuse and root");
    return;
  }
  const std::string number = std::to_string(device.get());
  for (const auto& [name, value] : std::initializer_list<std::pair<const char*, const char*>>{
           {"fd", number.c_str()}, {"rootmode", "100666"}, {"user_id", "0"}, {"group_id", "0"}}) {
    REQUIRE(fsconfig(maker.get(), FSCONFIG_SET_STRING, name, value, 0) == 0);
  }
  REQUIRE(fsconfig(maker.get(), FSCONFIG_SET_FLAG, "allow_other", nullptr, 0) == 0);
  REQUIRE(fsconfig(maker.get(), FSCONFIG_CMD_CREATE, nullptr, nullptr, 0) == 0);
  server_.emplace([&] { return serve_fuse(device.get(), *controls); });
  mount_ = ipc::Fd::checked(fsmount(maker.get(), FSMOUNT_CLOEXEC, 0), "fsmount");
  struct stat status {};  // the kernel takes the file to be empty until it has asked
  REQUIRE((fstat(mount_.get(), &status) == 0 && status.st_size == kBytes));
}

ipc::Fd SlowFile::open() const {
  return ipc::Fd::checked(::open(("/proc/self/fd/" + std::to_string(mount_.get())).c_str(), O_RDWR | O_CLOEXEC),
                          "opening the FUSE file");
}

void* map_slow(const ipc::Fd& file) {
  void* memory = mmap(nullptr, SlowFile::kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE, file.get(), 0);
  madvise(memory, SlowFile::kBytes, MADV_RANDOM);
  return memory;
}

Buffer register_slow(const Device& device, const SlowFile& file) {
  const ipc::Fd fd = file.open();
  void* memory = map_slow(fd);
  const Buffer buffer = device.adopt(memory, SlowFile::kBytes);
  // Behind the library's back, or it would take the pages from the region.
  reinterpret_cast<decltype(&madvise)>(dlsym(dlopen("libc.so.6", RTLD_NOW), "madvise"))(memory, SlowFile::kBytes,
                                                                                        MADV_DONTNEED);
  posix_fadvise(fd.get(), 0, 0, POSIX_FADV_DONTNEED);
  return buffer;
}

}  // namespace roced::test
