// Makes the first call of realloc from inside dlerror, before any library has run its constructors.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

static void look_for_nothing(void) {
  // A block that is written after it was freed breaks the allocator's list, if that has others in it.
  static void* blocks[16];
  for (int i = 0; i < 4; i++) blocks[i] = malloc(24);
  for (int i = 0; i < 4; i++) free(blocks[i]);
  if (dlsym(RTLD_DEFAULT, "nothing_has_this_name") == NULL) puts(dlerror());
  for (int i = 0; i < 16; i++) blocks[i] = malloc(24);
}
__attribute__((section(".preinit_array"), used)) static void (*const early)(void) = look_for_nothing;

int main(void) { return dlerror() != NULL; }
