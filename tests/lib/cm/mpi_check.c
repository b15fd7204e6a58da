// Two ranks exchange messages of many sizes, reduce, and put through a window. Each checks all that it gets.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { kLargest = 1 << 20 };

static int value(int rank, int count, int index) { return (rank + 1) * 1000003 + count + 7 * index; }

static void expect(const int* got, int count, int ranks, const char* what) {
  for (int i = 0; i < count; i++) {
    const int wanted = (ranks & 1 ? value(0, count, i) : 0) + (ranks & 2 ? value(1, count, i) : 0);
    if (got[i] == wanted) continue;
    printf("%s of %d numbers: number %d is %d, not %d\n", what, count, i, got[i], wanted);
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
}

int main(int argc, char** argv) {
  int rank = 0, size = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  int *out = calloc(kLargest, sizeof(int)), *in = calloc(kLargest, sizeof(int));
  if (size != 2 || out == NULL || in == NULL) MPI_Abort(MPI_COMM_WORLD, 2);
  const int peer = 1 - rank;
  MPI_Win window;
  MPI_Win_create(in, kLargest * sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &window);

  long exchanged = 0;
  for (int count = 1; count <= kLargest; count *= 16) {
    for (int i = 0; i < count; i++) out[i] = value(rank, count, i);
    MPI_Sendrecv(out, count, MPI_INT, peer, 0, in, count, MPI_INT, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    expect(in, count, 1 << peer, "an exchange");
    MPI_Allreduce(out, in, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    expect(in, count, 3, "a sum");
    MPI_Win_fence(0, window);
    MPI_Put(out, count, MPI_INT, peer, 0, count, MPI_INT, window);
    MPI_Win_fence(0, window);
    expect(in, count, 1 << peer, "a put");
    exchanged += count * (long)sizeof(int);
  }
  printf("rank %d is right about %ld bytes\n", rank, exchanged);

  MPI_Win_free(&window);
  MPI_Finalize();
  free(out);
  free(in);
  return 0;
}
