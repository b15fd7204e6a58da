// Any number of ranks pass messages of many sizes round a ring, reduce, exchange all with all, and put through a
// window. Each checks all that it gets.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { kLargest = 1 << 16 };

static int value(int rank, int count, int index) { return (rank + 1) * 1000003 + count + 7 * index; }

static void expect(int got, int wanted, const char* what, int count) {
  if (got == wanted) return;
  printf("%s of %d numbers gave %d, not %d\n", what, count, got, wanted);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

int main(int argc, char** argv) {
  int rank = 0, size = 0, length = 0;
  char host[MPI_MAX_PROCESSOR_NAME];
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Get_processor_name(host, &length);
  int *out = calloc(kLargest, sizeof(int)), *in = calloc(kLargest, sizeof(int));
  const int next = (rank + 1) % size, previous = (rank + size - 1) % size;
  MPI_Win window;
  MPI_Win_create(in, kLargest * sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &window);

  for (int count = 16; count <= kLargest; count *= 16) {
    for (int i = 0; i < count; i++) out[i] = value(rank, count, i);
    MPI_Sendrecv(out, count, MPI_INT, next, 0, in, count, MPI_INT, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < count; i++) expect(in[i], value(previous, count, i), "a message", count);

    MPI_Allreduce(out, in, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < count; i++) {
      int sum = 0;
      for (int from = 0; from < size; from++) sum += value(from, count, i);
      expect(in[i], sum, "a sum", count);
    }

    const int share = count / size;
    MPI_Alltoall(out, share, MPI_INT, in, share, MPI_INT, MPI_COMM_WORLD);
    for (int i = 0; i < share * size; i++) {
      expect(in[i], value(i / share, count, rank * share + i % share), "an exchange", count);
    }

    MPI_Win_fence(0, window);
    MPI_Put(out, count, MPI_INT, previous, 0, count, MPI_INT, window);
    MPI_Win_fence(0, window);
    for (int i = 0; i < count; i++) expect(in[i], value(next, count, i), "a put", count);
  }
  printf("rank %d of %d is right on %s\n", rank, size, host);

  MPI_Win_free(&window);
  MPI_Finalize();
  free(out);
  free(in);
  return 0;
}
