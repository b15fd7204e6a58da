// The library finds libc's calls by their bytes alone. A disassembler must find the same ones.
#include <dlfcn.h>
#include <gnu/libc-version.h>

#include <cstring>
#include <fstream>
#include <set>

#include "tests/support/verbs.h"

namespace roced::test {
namespace {

TEST_CASE_METHOD(Link,
                 "every call in libc that can unmap memory is redirected, and no other byte of its code changes") {
  constexpr size_t kLongestCall = 5;
  Dl_info libc{};
  REQUIRE(dladdr(reinterpret_cast<void*>(gnu_get_libc_version), &libc) != 0);
  const std::string path = libc.dli_fname;
  const Output calls =
      shell("objdump -d --no-show-raw-insn " + path +
            R"( | awk '/<_*(munmap|mmap|mmap64|mremap|madvise|sbrk)(@@?[A-Z_0-9.]+)?>$/ { print $1 }')");
  std::set<size_t> sites;
  std::istringstream lines(calls.text);
  for (std::string line; std::getline(lines, line);) sites.insert(std::stoul(line, nullptr, 16));
  REQUIRE(sites.size() > 20);

  size_t size = 0, address = 0, offset = 0;
  std::istringstream(shell("objdump -h " + path + R"( | awk '$2 == ".text" { print $3, $4, $6 }')").text) >> std::hex >>
      size >> address >> offset;
  std::string stored(size, 0);
  REQUIRE(std::ifstream(path).seekg(offset).read(stored.data(), size));
  const char* loaded = static_cast<const char*>(libc.dli_fbase);
  std::set<size_t> changed;
  for (size_t at = address; at < address + size; at++) {
    if (loaded[at] == stored[at - address]) continue;
    const auto site = sites.lower_bound(at - (kLongestCall - 1));
    changed.insert(site != sites.end() && *site <= at ? *site : at);
  }
  std::erase_if(sites, [&](size_t site) { return site - address >= size; });
  CHECK(changed == sites);
}

}  // namespace
}  // namespace roced::test
