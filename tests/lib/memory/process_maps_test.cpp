#include "lib/memory/process_maps.h"

#include <sys/mman.h>

#include "ipc/support/mapping.h"
#include "tests/support/common.h"

namespace roced::test {
namespace {

TEST_CASE("the kernel's query and the text of its maps tell the same") {
  const size_t page = lib::page_size();
  const ipc::Mapping area = ipc::Mapping::anonymous(6 * page);
  const ipc::Fd file = ipc::make_sealed_memory("a name with spaces", 4 * page);
  REQUIRE(mprotect(area.data() + page, page, PROT_READ) == 0);
  REQUIRE(mmap(area.data() + 2 * page, 2 * page, PROT_WRITE, MAP_SHARED | MAP_FIXED, file.get(), page) != MAP_FAILED);
  REQUIRE(mmap(area.data() + 4 * page, page, PROT_READ, MAP_PRIVATE | MAP_FIXED, file.get(), 0) != MAP_FAILED);
  const auto start = reinterpret_cast<uintptr_t>(area.data());

  for (const bool by_text : {false, true}) {
    const auto find = [&](uintptr_t from, uintptr_t to) { return lib::find_vmas(from, to, by_text); };
    const std::vector<lib::Vma> vmas = find(start, start + 6 * page);
    REQUIRE(vmas.size() == 5);
    CHECK((vmas[0].plain && vmas[0].start == start && vmas[0].protection == (PROT_READ | PROT_WRITE)));
    CHECK((vmas[1].plain && vmas[1].protection == PROT_READ));
    CHECK((!vmas[2].plain && vmas[2].shared && vmas[2].offset == page && vmas[2].bytes() == 2 * page));
    CHECK((!vmas[3].plain && !vmas[3].shared && vmas[3].inode == vmas[2].inode));
    CHECK(find(start + 3 * page, start + 4 * page).at(0).offset == 2 * page);
    const auto frame = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
    CHECK_FALSE(find(frame, frame + 1).at(0).plain);
  }
  CHECK(lib::find_vmas(start + 2 * page, start + 5 * page) == lib::find_vmas(start + 2 * page, start + 5 * page, true));
}

}  // namespace
}  // namespace roced::test
