// Two ranks exchange messages of four sizes, for about as long with each.
#include <mpi.h>
#include <stdlib.h>

int main(int argc, char** argv) {
  static const struct { int bytes, count; } kSteps[] = {{8, 20000}, {4096, 10000}, {65536, 3000}, {1 << 20, 300}};
  int rank = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  char *out = calloc(1, 1 << 20), *in = calloc(1, 1 << 20);
  for (int step = 0; step < 4; step++) {
    const int bytes = kSteps[step].bytes;
    for (int i = 0; i < kSteps[step].count; i++)
      MPI_Sendrecv(out, bytes, MPI_CHAR, !rank, 0, in, bytes, MPI_CHAR, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
  MPI_Finalize();
  free(out);
  free(in);
  return 0;
}
