// Reads the tables of an object that the loader has mapped.
#pragma once

#include <link.h>

#include <cstdint>
#include <cstring>

namespace roced::redirect {

// 0 if the object has no such entry.
inline uintptr_t dynamic_value(const link_map& object, int64_t tag) {
  for (const Elf64_Dyn* entry = object.l_ld; entry != nullptr && entry->d_tag != DT_NULL; entry++) {
    if (entry->d_tag == tag) return entry->d_un.d_val;
  }
  return 0;
}

// The loader has added the object's base to these addresses, unless the section is read-only.
template <class Element>
const Element* dynamic_table(const link_map& object, int64_t tag) {
  const uintptr_t address = dynamic_value(object, tag);
  return reinterpret_cast<const Element*>(address != 0 && address < object.l_addr ? object.l_addr + address : address);
}

// The object's own definition of a function, of any version, or null.
inline void* defined_function(const link_map& object, const char* name) {
  const auto* header = dynamic_table<uint32_t>(object, DT_GNU_HASH);
  if (header == nullptr || header[0] == 0) return nullptr;
  const uint32_t bucket_count = header[0], first_hashed = header[1], filter_words = header[2];
  const uint32_t* buckets = header + 4 + size_t{2} * filter_words;
  uint32_t hash = 5381;
  for (const char* letter = name; *letter != '\0'; letter++) hash = hash * 33 + static_cast<uint8_t>(*letter);
  for (uint32_t index = buckets[hash % bucket_count]; index >= first_hashed && index != 0; index++) {
    const Elf64_Sym& symbol = dynamic_table<Elf64_Sym>(object, DT_SYMTAB)[index];
    const uint32_t chained = buckets[bucket_count + index - first_hashed];
    // Not strcmp, which a sanitizer may have taken over, and may be looking up just now.
    const char *wanted = name, *found = dynamic_table<char>(object, DT_STRTAB) + symbol.st_name;
    while (*wanted != '\0' && *wanted == *found) wanted++, found++;
    if (*wanted == *found && symbol.st_shndx != SHN_UNDEF)
      return reinterpret_cast<void*>(object.l_addr + symbol.st_value);
    if ((chained & 1) != 0) break;
  }
  return nullptr;
}

}  // namespace roced::redirect
