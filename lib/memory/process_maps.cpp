#include "lib/memory/process_maps.h"

#include <sys/mman.h>
#include <sys/sysmacros.h>

#include "ipc/support/map_query.h"
#include "lib/memory/proc_files.h"

namespace roced::lib {
namespace {

// Unlike /proc/self, this still works after the main thread has exited.
constexpr const char* kMaps = "/proc/thread-self/maps";

using ipc::MapQuery;

bool is_plain(const Vma& vma, std::string_view name) {
  return !vma.shared && vma.inode == 0 && (name.empty() || name == "[heap]");
}

}  // namespace

size_t page_size() { return getpagesize(); }

Vma Vma::clipped(uintptr_t from, uintptr_t to) const {
  Vma part = *this;
  part.start = std::max(start, from);
  part.end = std::min(end, to);
  part.offset += part.start - start;
  return part;
}

// A line reads: start-end rwxp offset major:minor inode name
Vma parse_vma(std::string_view& line) {
  Vma vma{};
  vma.start = take_number(line, 16);
  vma.end = take_number(line, 16);
  if (line.size() < 5) return vma;
  vma.protection =
      (line[0] == 'r' ? PROT_READ : 0) | (line[1] == 'w' ? PROT_WRITE : 0) | (line[2] == 'x' ? PROT_EXEC : 0);
  vma.shared = line[3] == 's';
  line.remove_prefix(5);
  vma.offset = take_number(line, 16);
  const auto major = static_cast<unsigned>(take_number(line, 16));
  vma.device = makedev(major, take_number(line, 16));
  vma.inode = take_number(line);
  line.remove_prefix(std::min(line.find_first_not_of(' '), line.size()));
  vma.plain = is_plain(vma, line);
  return vma;
}

VmaFinder::VmaFinder(bool by_text) : maps_(open(kMaps, O_RDONLY | O_CLOEXEC)), by_text_(by_text) {}

std::optional<Vma> VmaFinder::find(uintptr_t address, uintptr_t end) {
  std::optional<Vma> found;
  MapQuery query{};
  query.query_flags = MapQuery::kCoveringOrNext;
  query.address = address;
  if (!by_text_ && query.run(maps_.get())) {
    found = {query.start,
             query.end,
             static_cast<int>(query.flags & MapQuery::kProtectionBits),
             (query.flags & MapQuery::kShared) != 0,
             false,
             query.offset,
             makedev(query.major, query.minor),
             query.inode};
    std::array<char, 128> name{};
    query.name = reinterpret_cast<uint64_t>(name.data());
    query.name_size = name.size();
    found->plain = found->inode == 0 && query.run(maps_.get()) && is_plain(*found, name.data());
  } else if (by_text_ || errno != ENOENT) {
    by_text_ = true;
    for_each_line(kMaps, [&](std::string_view line) {
      if (const Vma vma = parse_vma(line); vma.end > address) found = vma;
      return !found;
    });
  }
  return found && found->start < end ? found : std::nullopt;
}

std::vector<Vma> find_vmas(uintptr_t start, uintptr_t end, bool by_text) {
  std::vector<Vma> vmas;
  for_each_vma(
      start, end, [&](const Vma& vma) { return vmas.push_back(vma), true; }, by_text);
  return vmas;
}

std::string mapped_path(uintptr_t address) {
  std::string path;
  for_each_line(kMaps, [&](std::string_view line) {
    const Vma vma = parse_vma(line);
    if (vma.start <= address && address < vma.end) path = line;
    return vma.end <= address;
  });
  return path;
}

bool is_accessible(uintptr_t start, uintptr_t end, bool writable) {
  // In steps, because the program's other threads cannot map anything during one.
  constexpr size_t kStepBytes = 16 << 20;
  const int advice = writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
  uintptr_t covered = start;
  while (covered != end) {
    const size_t bytes = std::min(end - covered, kStepBytes);
    if (madvise(reinterpret_cast<void*>(covered), bytes, advice) != 0) break;
    covered += bytes;
  }
  // Linux knows that advice from 5.14 on. It takes it only for pages that a NIC could pin.
  if (covered != end && madvise(nullptr, 0, advice) != 0) {
    for (const Vma& vma : find_vmas(start, end)) {
      if (vma.start == covered && (vma.protection & (writable ? PROT_WRITE : PROT_READ)) != 0) covered = vma.end;
    }
  }
  return covered == end;
}

void require_accessible(uintptr_t start, uintptr_t end, bool writable) {
  ipc::require(is_accessible(start, end, writable), EFAULT,
               writable ? "the range is not all mapped and writable, or is a device's or secret memory"
                        : "the range is not all mapped, or is a device's or secret memory");
}

}  // namespace roced::lib
