// Each rank puts a block into its neighbour's window, reads it back, and adds to a counter on rank 0.
#include <mpi.h>
#include <stdio.h>

enum { kWords = 100000, kAdditions = 100 };
static long sent[kWords], fetched[kWords];

int main(int argc, char** argv) {
  int rank = 0, ranks = 0, wrong = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
  static long words[kWords + 1];  // the last is the counter
  MPI_Win window;
  MPI_Win_create(words, sizeof words, sizeof *words, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  for (long i = 0; i < kWords; i++) sent[i] = i * ranks + rank;

  MPI_Win_fence(0, window);
  MPI_Put(sent, kWords, MPI_LONG, next, 0, kWords, MPI_LONG, window);
  MPI_Win_fence(0, window);
  MPI_Get(fetched, kWords, MPI_LONG, next, 0, kWords, MPI_LONG, window);
  MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
  for (long i = 0; i < kWords; i++) wrong += words[i] != i * ranks + previous || fetched[i] != sent[i];

  long one = 1, total = 0;
  MPI_Win_lock_all(0, window);
  for (int i = 0; i < kAdditions; i++) {
    MPI_Fetch_and_op(&one, &total, MPI_LONG, 0, kWords, MPI_SUM, window);
    MPI_Win_flush(0, window);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Fetch_and_op(&one, &total, MPI_LONG, 0, kWords, MPI_NO_OP, window);
  MPI_Win_unlock_all(window);
  wrong += total != (long)ranks * kAdditions;

  printf("rank %d: %d wrong\n", rank, wrong);
  MPI_Win_free(&window);
  MPI_Finalize();
  return wrong != 0;
}
