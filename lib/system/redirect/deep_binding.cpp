#include "lib/system/redirect/deep_binding.h"

#include <sys/mman.h>
#include <unistd.h>

#include "lib/system/redirect/dynamic_section.h"
#include "lib/system/redirect/entry.h"

namespace roced::redirect {
namespace {

std::atomic<bool> deep_binding_seen = false;
std::atomic<uint64_t> loads_rebound = 0;

struct Object {
  int skip;
  uint64_t loads;  // the loader's count, for the whole process
  std::array<char, PATH_MAX> path;
  uintptr_t sealed_start, sealed_end;  // the pages that it made read-only after relocating them
};

uintptr_t page_of(uintptr_t address) { return address & -static_cast<uintptr_t>(getpagesize()); }

bool describe(int index, Object& out) {
  out.skip = index;
  const auto visit = [](dl_phdr_info* info, size_t /*size*/, void* data) {
    Object& object = *static_cast<Object*>(data);
    if (object.skip-- != 0) return 0;
    object.loads = info->dlpi_adds;
    std::snprintf(object.path.data(), object.path.size(), "%s", info->dlpi_name);
    object.sealed_start = object.sealed_end = 0;
    for (const Elf64_Phdr& segment : std::span(info->dlpi_phdr, info->dlpi_phnum)) {
      if (segment.p_type != PT_GNU_RELRO) continue;
      object.sealed_start = page_of(info->dlpi_addr + segment.p_vaddr);
      object.sealed_end = page_of(info->dlpi_addr + segment.p_vaddr + segment.p_memsz);
    }
    return 1;
  };
  return dl_iterate_phdr(visit, &out) != 0;
}

void rebind(const link_map& map, const Object& object, int64_t table_tag, int64_t size_tag) {
  const std::span relocations(dynamic_table<Elf64_Rela>(map, table_tag),
                              dynamic_value(map, size_tag) / sizeof(Elf64_Rela));
  const auto* symbols = dynamic_table<Elf64_Sym>(map, DT_SYMTAB);
  const auto* names = dynamic_table<char>(map, DT_STRTAB);
  for (const Elf64_Rela& relocation : relocations) {
    const Entry* entry = find_entry(names + symbols[ELF64_R_SYM(relocation.r_info)].st_name);
    const uintptr_t address = map.l_addr + relocation.r_offset;
    auto* slot = reinterpret_cast<Function*>(address);
    if (entry == nullptr || *slot == entry->function) continue;
    const bool sealed = address >= object.sealed_start && address < object.sealed_end;
    void* page = reinterpret_cast<void*>(page_of(address));
    if (sealed && mprotect(page, 1, PROT_READ | PROT_WRITE) != 0) continue;
    std::atomic_ref(*slot).store(entry->function);
    if (sealed) mprotect(page, 1, PROT_READ);
  }
}

}  // namespace

void note_deep_binding() { deep_binding_seen = true; }

void rebind_deep_objects() {
  if (!deep_binding_seen) return;
  Object object{};
  describe(0, object);
  const uint64_t loads = object.loads;
  if (loads == loads_rebound) return;
  if (lib::find_loaded(lib::kVerbsLibrary, lib::Maker::kRdmaCore) != nullptr) {
    // Two threads must not seal a page under each other. The lock of the loader's walk serves for that.
    struct Work {
      const link_map* map;
      const Object* object;
    };
    const auto locked = [](dl_phdr_info* /*info*/, size_t /*size*/, void* data) {
      const Work& work = *static_cast<Work*>(data);
      rebind(*work.map, *work.object, DT_RELA, DT_RELASZ);
      rebind(*work.map, *work.object, DT_JMPREL, DT_PLTRELSZ);
      return 1;
    };
    for (int index = 1; describe(index, object); index++) {
      // Opening it waits for any thread that is still relocating it.
      void* handle = dlopen(object.path.data(), RTLD_LAZY | RTLD_NOLOAD);
      if (handle == nullptr) continue;
      Work work{nullptr, &object};
      if (dlinfo(handle, RTLD_DI_LINKMAP, &work.map) == 0) dl_iterate_phdr(locked, &work);
      dlclose(handle);
    }
  }
  loads_rebound = loads;
}

}  // namespace roced::redirect
