#include "lib/memory/process_maps.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

#include <array>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string_view>

#include "ipc/support/fd.h"
#include "ipc/support/map_query.h"

namespace roced::lib {
namespace {

// Unlike /proc/self, this still works after the main thread has exited.
constexpr const char* kMaps = "/proc/thread-self/maps";

using ipc::MapQuery;

bool is_plain(const Vma& vma, std::string_view name) {
  return !vma.shared && vma.inode == 0 && (name.empty() || name == "[heap]" || name.starts_with("[anon:"));
}

// Nothing if the kernel does not know the request.
std::optional<std::vector<Vma>> query_vmas(uintptr_t start, uintptr_t end) {
  const ipc::Fd maps = ipc::Fd::checked(open(kMaps, O_RDONLY | O_CLOEXEC), kMaps);
  std::vector<Vma> vmas;
  std::array<char, PATH_MAX> name;
  for (uintptr_t at = start; at < end; at = vmas.back().end) {
    MapQuery query{};
    query.query_flags = MapQuery::kCoveringOrNext;
    query.address = at;
    query.name = reinterpret_cast<uint64_t>(name.data());
    query.name_size = name.size();
    if (!query.run(maps.get())) {
      if (errno == ENOENT) break;
      return std::nullopt;
    }
    if (query.start >= end) break;
    Vma vma{query.start,
            query.end,
            static_cast<int>(query.flags & MapQuery::kProtectionBits),
            (query.flags & MapQuery::kShared) != 0,
            false,
            query.offset,
            makedev(query.major, query.minor),
            query.inode};
    vma.plain = is_plain(vma, query.name_size == 0 ? "" : name.data());
    vmas.push_back(vma.clipped(start, end));
  }
  return vmas;
}

// Calls visit(line) until it returns false.
template <class Visit>
void for_each_line(const char* path, Visit visit) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path, "re"), std::fclose);
  if (!file) ipc::throw_errno(path);
  std::array<char, PATH_MAX + 256> line;
  while (std::fgets(line.data(), line.size(), file.get()) != nullptr && visit(line.data())) {
  }
}

// A line reads: start-end rwxp offset major:minor inode name
Vma parse_vma(char* at) {
  const auto number = [&](int base) {
    const uint64_t value = std::strtoull(at, &at, base);
    at += *at != '\0' ? 1 : 0;
    return value;
  };
  Vma vma{};
  vma.start = number(16);
  vma.end = number(16);
  vma.protection = (at[0] == 'r' ? PROT_READ : 0) | (at[1] == 'w' ? PROT_WRITE : 0) | (at[2] == 'x' ? PROT_EXEC : 0);
  vma.shared = at[3] == 's';
  at += 5;
  vma.offset = number(16);
  const auto major = static_cast<unsigned>(number(16));
  vma.device = makedev(major, number(16));
  vma.inode = number(10);
  std::string_view name(at);
  name.remove_prefix(std::min(name.find_first_not_of(" \n"), name.size()));
  vma.plain = is_plain(vma, name.substr(0, name.find('\n')));
  return vma;
}

}  // namespace

size_t page_size() {
  static const size_t size = sysconf(_SC_PAGESIZE);
  return size;
}

Vma Vma::clipped(uintptr_t from, uintptr_t to) const {
  Vma part = *this;
  part.start = std::max(start, from);
  part.end = std::min(end, to);
  part.offset += part.start - start;
  return part;
}

std::vector<Vma> read_vmas(uintptr_t start, uintptr_t end) {
  std::vector<Vma> vmas;
  for_each_line(kMaps, [&](char* line) {
    const Vma vma = parse_vma(line);
    if (vma.end > start && vma.start < end) vmas.push_back(vma.clipped(start, end));
    return vma.end < end;
  });
  return vmas;
}

std::vector<Vma> find_vmas(uintptr_t start, uintptr_t end) {
  std::optional<std::vector<Vma>> vmas = query_vmas(start, end);
  return vmas ? std::move(*vmas) : read_vmas(start, end);
}

void require_accessible(uintptr_t start, uintptr_t end, bool writable) {
  const int advice = writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
  if (madvise(reinterpret_cast<void*>(start), end - start, advice) == 0) return;
  // EINVAL is either the wrong protection or a kernel that lacks this advice.
  uintptr_t covered = start;
  if (errno == EINVAL) {
    for (const Vma& vma : find_vmas(start, end)) {
      if (vma.start == covered && (vma.protection & (writable ? PROT_WRITE : PROT_READ)) != 0) covered = vma.end;
    }
  }
  ipc::require(covered == end, EFAULT,
               writable ? "the range is not all mapped and writable" : "the range is not all mapped");
}

ProcessStatus read_process_status() {
  ProcessStatus status{false, false};
  for_each_line("/proc/thread-self/status", [&](char* line) {
    const auto value = [&](std::string_view field) {
      return std::string_view(line).starts_with(field) ? std::strtol(line + field.size(), nullptr, 10) : 0;
    };
    status.has_pinned_pages |= value("VmPin:") != 0;
    status.single_threaded |= value("Threads:") == 1;
    return true;
  });
  return status;
}

}  // namespace roced::lib
