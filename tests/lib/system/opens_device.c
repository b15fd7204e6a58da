/* Lists the devices, uses the first, and prints the process's mappings. It is built as a program and as a plug-in. */
#include <infiniband/verbs.h>
#include <stdio.h>

int open_device(void) {
  struct ibv_device** list = ibv_get_device_list(NULL);
  if (list == NULL || list[0] == NULL) return 1;
  for (struct ibv_device** device = list; *device != NULL; device++)
    printf("listed %s\n", ibv_get_device_name(*device));
  struct ibv_context* context = ibv_open_device(list[0]);
  struct ibv_pd* pd = context != NULL ? ibv_alloc_pd(context) : NULL;
  if (pd == NULL || ibv_dealloc_pd(pd) != 0 || ibv_close_device(context) != 0) return 1;
  printf("used %s\n", ibv_get_device_name(list[0]));
  ibv_free_device_list(list);

  FILE* maps = fopen("/proc/self/maps", "r");
  if (maps == NULL) return 1;
  for (int letter = fgetc(maps); letter != EOF; letter = fgetc(maps)) putchar(letter);
  return fclose(maps) != 0 || fflush(stdout) != 0;
}

int main(void) { return open_device(); }
