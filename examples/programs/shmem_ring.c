// Each process puts a block into its neighbour's heap, and adds to a counter on the first.
#include <shmem.h>
#include <stdio.h>

enum { kWords = 100000 };
static long sent[kWords];

int main(void) {
  shmem_init();
  const int self = shmem_my_pe(), count = shmem_n_pes();
  long* words = shmem_calloc(kWords + 1, sizeof *words);  // the last is the counter
  for (long i = 0; i < kWords; i++) sent[i] = i * count + self;
  shmem_barrier_all();  // Open MPI's shmem_calloc clears the memory after its own barrier
  shmem_long_put(words, sent, kWords, (self + 1) % count);
  shmem_long_atomic_inc(&words[kWords], 0);
  shmem_barrier_all();
  int wrong = shmem_long_g(&words[kWords], 0) != count;
  for (long i = 0; i < kWords; i++) wrong += words[i] != i * count + (self + count - 1) % count;
  printf("process %d: %d wrong\n", self, wrong);
  shmem_free(words);
  shmem_finalize();
  return wrong != 0;
}
