#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "ipc/support/error.h"

namespace roced::tools {

// A temporary folder whose path leaves room for a socket's name of 13 bytes.
class SocketFolder {
 public:
  SocketFolder() {
    const char* chosen = std::getenv("TMPDIR");
    // A socket's path is limited to 107 bytes.
    const bool usable = chosen != nullptr && *chosen != '\0' && std::filesystem::absolute(chosen).native().size() < 80;
    const std::string parent = usable ? std::filesystem::absolute(chosen) : "/tmp";
    path_ = std::filesystem::path(parent) / "roced-XXXXXX";
    if (mkdtemp(path_.data()) == nullptr)
      ipc::throw_errno("cannot make a folder in " + parent + " (TMPDIR chooses the place)");
    if (geteuid() == 0) chmod(path_.c_str(), 0711);  // root's command may become another user
  }
  SocketFolder(const SocketFolder&) = delete;
  SocketFolder& operator=(const SocketFolder&) = delete;
  ~SocketFolder() {
    // A daemon that is ending removes its own files, which makes remove_all give up.
    for (std::error_code error;
         std::filesystem::remove_all(path_, error), error == std::errc::no_such_file_or_directory;)
      continue;
  }

  std::string file(const std::string& name) const { return path_ + "/" + name; }
  std::string socket() const { return file("roced.sock"); }

 private:
  std::string path_;
};

}  // namespace roced::tools
