#include "tools/program_file.h"

#include <elf.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <sstream>

namespace roced::tools {
namespace {

using namespace std::string_view_literals;

// A 64-bit ELF file. What lies outside the file reads as zeros.
class ElfFile {
 public:
  explicit ElfFile(const std::filesystem::path& path) : file_(path, std::ios::binary), header_(read<Elf64_Ehdr>(0)) {}

  bool valid() const {
    return std::memcmp(header_.e_ident, ELFMAG, SELFMAG) == 0 && header_.e_ident[EI_CLASS] == ELFCLASS64;
  }

  bool has_segment(uint32_t type) {
    for (size_t index = 0; index < header_.e_phnum; index++) {
      if (read<Elf64_Phdr>(header_.e_phoff + index * sizeof(Elf64_Phdr)).p_type == type) return true;
    }
    return false;
  }

  bool section_contains(std::string_view name, std::string_view text) {
    const std::string names = contents(section(header_.e_shstrndx));
    for (size_t index = 0; index < header_.e_shnum; index++) {
      const Elf64_Shdr found = section(index);
      if (found.sh_name < names.size() && names.c_str() + found.sh_name == name) {
        return contents(found).find(text) != std::string::npos;
      }
    }
    return false;
  }

 private:
  // Larger sections are not searched, so that starting a large program stays quick.
  static constexpr uint64_t kLargestSection = 32 << 20;

  void read_into(void* out, uint64_t offset, size_t size) {
    file_.clear();
    file_.seekg(static_cast<std::streamoff>(offset)).read(static_cast<char*>(out), static_cast<std::streamsize>(size));
  }
  template <class Struct>
  Struct read(uint64_t offset) {
    Struct result{};
    read_into(&result, offset, sizeof result);
    return result;
  }
  Elf64_Shdr section(size_t index) { return read<Elf64_Shdr>(header_.e_shoff + index * sizeof(Elf64_Shdr)); }
  std::string contents(const Elf64_Shdr& section) {
    std::string bytes(section.sh_size <= kLargestSection ? section.sh_size : 0, '\0');
    read_into(bytes.data(), section.sh_offset, bytes.size());
    return bytes;
  }

  std::ifstream file_;
  Elf64_Ehdr header_;
};

// The loader ignores LD_PRELOAD in a program that gains privileges.
std::optional<std::string> privilege_gained(const std::filesystem::path& program) {
  struct stat file {};
  struct statvfs mount {};
  if (stat(program.c_str(), &file) != 0 || statvfs(program.c_str(), &mount) != 0 || (mount.f_flag & ST_NOSUID) != 0) {
    return std::nullopt;
  }
  if ((file.st_mode & S_ISUID) != 0 && file.st_uid != getuid()) return "is set-user-id";
  if ((file.st_mode & S_ISGID) != 0 && file.st_gid != getgid()) return "is set-group-id";
  if (getuid() != 0 && getxattr(program.c_str(), "security.capability", nullptr, 0) > 0) return "has file capabilities";
  return std::nullopt;
}

}  // namespace

std::optional<std::filesystem::path> find_program(const std::string& name) {
  const auto runnable = [](const std::filesystem::path& path) {
    std::error_code ignored;
    return std::filesystem::is_regular_file(path, ignored) && access(path.c_str(), X_OK) == 0;
  };
  if (name.find('/') != std::string::npos) return runnable(name) ? std::optional(name) : std::nullopt;
  const char* variable = std::getenv("PATH");
  std::istringstream folders(variable != nullptr ? variable : "/bin:/usr/bin");
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (std::filesystem::path path = std::filesystem::path(folder) / name; runnable(path)) return path;
  }
  return std::nullopt;
}

std::optional<std::string> why_unreachable(const std::filesystem::path& program) {
  if (std::optional<std::string> reason = privilege_gained(program)) return reason;
  ElfFile file(program);
  if (!file.valid()) return std::nullopt;
  // The loader itself has no interpreter either, and it does obey LD_PRELOAD.
  if (!file.has_segment(PT_INTERP) && !file.section_contains(".dynstr", "_rtld_global")) return "is statically linked";
  // How libibverbs starts its messages. `roce` has these words too, just here.
  std::error_code ignored;
  if (file.section_contains(".rodata", "libibverbs: Warning: ") &&
      !std::filesystem::equivalent(program, "/proc/self/exe", ignored)) {
    return "has libibverbs linked into it";
  }
  return std::nullopt;
}

bool needs_our_library(const std::filesystem::path& program) {
  ElfFile file(program);
  return file.valid() && file.section_contains(".dynstr", "\0ROCED_1.0\0"sv);
}

}  // namespace roced::tools
