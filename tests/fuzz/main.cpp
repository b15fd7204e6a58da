// The targets share one program, so that the daemon is compiled and linked once: `fuzz TARGET [libFuzzer's flags]`.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string_view>

#include "tests/fuzz/targets.h"

extern "C" int LLVMFuzzerRunDriver(int* argc, char*** argv, Target* target);

int main(int argc, char** argv) {
  const std::map<std::string_view, Target*> targets{
      {"frames", fuzz_frames}, {"work", fuzz_work}, {"cm", fuzz_cm}, {"control", fuzz_control}};
  const auto found = targets.find(argc > 1 ? argv[1] : "");
  if (found == targets.end()) {
    std::fputs("usage: fuzz frames|work|cm|control [FLAG...] [CORPUS|INPUT...]\n", stderr);
    return 2;
  }
  argv[1] = argv[0];
  argc--;
  argv++;
  return LLVMFuzzerRunDriver(&argc, &argv, found->second);
}
