#include "lib/memory/fork_snapshot.h"

#include <sys/mman.h>

#include <span>

namespace roced::lib {

ForkSnapshot::ForkSnapshot(const Arena& arena) : arena_(arena) {
  {
    const std::vector<Vma> places = arena.find_all_places();
    if (places.empty()) return;
    storage_ = ipc::Mapping::anonymous(places.size() * sizeof(Record));
    for (const Vma& place : places) records()[count_++] = {place, nullptr};
  }
  // From here to the fork, nothing may touch the heap.
  for (Record& record : std::span(records(), count_)) {
    void* copy = mmap(nullptr, record.place.bytes(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (copy == MAP_FAILED) continue;
    if (arena.read(record.place, copy)) {
      record.copy = copy;
    } else {
      munmap(copy, record.place.bytes());
    }
  }
}

ForkSnapshot::~ForkSnapshot() {
  for (const Record& record : std::span(records(), count_)) {
    if (record.copy != nullptr) munmap(record.copy, record.place.bytes());
  }
}

void ForkSnapshot::adopt() {
  for (Record& record : std::span(records(), count_)) {
    if (record.copy != nullptr && replace_pages(record.place, record.copy)) {
      record.copy = nullptr;
    } else {
      arena_.make_copy_on_write(record.place);  // a moment late, but the parent stays safe from the child
    }
  }
}

}  // namespace roced::lib
