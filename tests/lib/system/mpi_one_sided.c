// Each rank works on the next one's window in every way of synchronising, and all results are checked.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { kCounter = 0, kSwapped = 1, kSum = 2, kData = 8, kLargest = 1 << 16, kWords = kData + kLargest };

static int rank, size, next, previous;
static long out[kLargest], in[kLargest];

static void expect(long got, long wanted, const char* what) {
  if (got == wanted) return;
  printf("rank %d: %s gave %ld, not %ld\n", rank, what, got, wanted);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static long value(int owner, int round, int index) { return (owner + 1) * 1000003L + round * 101L + index; }

static void put(MPI_Win window, int round, int count) {
  for (int i = 0; i < count; i++) out[i] = value(rank, round, i);
  MPI_Put(out, count, MPI_LONG, next, kData, count, MPI_LONG, window);
}

static void expect_data(const long* got, int owner, int round, int count, const char* what) {
  for (int i = 0; i < count; i++) expect(got[i], value(owner, round, i), what);
}

// A put and then atomics, which the library separates by a fence of its own.
static void put_and_count(MPI_Win window, int round, int count, long turn) {
  const long one = 1, following = turn + 1;
  long counted = -1, swapped = -1;
  put(window, round, count);
  MPI_Fetch_and_op(&one, &counted, MPI_LONG, next, kCounter, MPI_SUM, window);
  MPI_Compare_and_swap(&following, &turn, &swapped, MPI_LONG, next, kSwapped, window);
  MPI_Accumulate(&one, 1, MPI_LONG, next, kSum, 1, MPI_LONG, MPI_SUM, window);
  MPI_Win_flush(next, window);
  expect(counted, turn, "a fetch and add");
  expect(swapped, turn, "a compare and swap");
  MPI_Get(in, count, MPI_LONG, next, kData, count, MPI_LONG, window);
  MPI_Win_flush(next, window);
  expect_data(in, rank, round, count, "a get");
}

static void exercise(MPI_Win window, long* own) {
  MPI_Win_fence(0, window);
  for (int i = 0; i < kData; i++) own[i] = 0;
  long turn = 0;
  for (int count = 1, round = 0; count <= kLargest; count *= 256) {
    MPI_Win_fence(0, window);
    put(window, ++round, count);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    expect_data(own + kData, previous, round, count, "a put");
    MPI_Barrier(MPI_COMM_WORLD);

    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, window);
    put_and_count(window, ++round, count, turn++);
    MPI_Win_unlock(next, window);
    MPI_Barrier(MPI_COMM_WORLD);

    MPI_Win_lock_all(0, window);
    put_and_count(window, ++round, count, turn++);
    MPI_Win_unlock_all(window);
    MPI_Barrier(MPI_COMM_WORLD);
  }
  MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
  expect(own[kSum], turn, "the accumulation");
  MPI_Win_free(&window);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  next = (rank + 1) % size;
  previous = (rank + size - 1) % size;

  static long created[kWords];
  long* allocated = NULL;
  MPI_Win window;
  MPI_Win_create(created, sizeof created, sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  exercise(window, created);
  MPI_Win_allocate(sizeof created, sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &allocated, &window);
  exercise(window, allocated);
  printf("rank %d of %d is right\n", rank, size);
  MPI_Finalize();
  return 0;
}
