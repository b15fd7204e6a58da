#pragma once

#include <map>
#include <vector>

#include "lib/memory/process_maps.h"

namespace roced::lib {

// Finds descriptors for the files behind shared mappings, for one registration.
class SharedFiles {
 public:
  // A readable and writable descriptor of the file, if that is in memory; or -1. It may be the program's own.
  int find(const Vma& vma);

 private:
  using FileId = std::pair<dev_t, ino_t>;

  void list_open_files();

  bool listed_ = false;
  std::map<FileId, int> open_;  // -1 if the program has it open, but not for writing
  ipc::Fd opened_;              // by the last call
};

}  // namespace roced::lib
