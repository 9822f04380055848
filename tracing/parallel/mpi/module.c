#include "tracing/parallel/mpi/module.h"

#include <limits.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
  MPI_Comm communicator;
  MPI_Request request;
} group;

enum { PIECE_BYTES = 1 << 30 };

static bool is_abandoned = false;

static const char* text_of(int code) {
  static char text[MPI_MAX_ERROR_STRING];
  int length = 0;
  if (code == MPI_SUCCESS) return NULL;
  return MPI_Error_string(code, text, &length) == MPI_SUCCESS ? text : "an unknown error";
}

static bool is_finalized(void) {
  int finalized = 0;
  MPI_Finalized(&finalized);
  return finalized != 0;
}

// MPI_Finalize waits for the other processes, which may be waiting for this one.
static void end_job(int status, void* unused) {
  (void)unused;
  if (is_finalized()) return;
  if (status == 0 && !is_abandoned) {
    MPI_Finalize();
    return;
  }
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  fflush(NULL);
  fprintf(stderr, "tracefuse: rank %d has failed, so the job ends\n", rank);
  MPI_Abort(MPI_COMM_WORLD, status != 0 ? status : 1);
}

static const char* start_mpi(void) {
  int is_started = 0;
  int level = MPI_THREAD_SINGLE;
  if (is_finalized()) return "it has been finalised";
  MPI_Initialized(&is_started);
  const int code = is_started ? MPI_Query_thread(&level)
                              : MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level);
  if (code != MPI_SUCCESS) return text_of(code);
  if (!is_started) on_exit(end_job, NULL);
  return level < MPI_THREAD_SERIALIZED ? "it must allow MPI_THREAD_SERIALIZED or more" : NULL;
}

static const char* join(void** joined, int* rank, int* size) {
  const char* error = start_mpi();
  if (error != NULL) return error;
  group* own = malloc(sizeof *own);
  if (own == NULL) return "there is not enough memory";
  // A communicator of our own keeps our messages, and our error handler, from the program's.
  const int code = MPI_Comm_dup(MPI_COMM_WORLD, &own->communicator);
  if (code != MPI_SUCCESS) {
    free(own);
    return text_of(code);
  }
  MPI_Comm_set_errhandler(own->communicator, MPI_ERRORS_RETURN);
  MPI_Comm_rank(own->communicator, rank);
  MPI_Comm_size(own->communicator, size);
  *joined = own;
  return NULL;
}

static void leave(void* joined) {
  group* own = joined;
  if (!is_finalized()) MPI_Comm_free(&own->communicator);
  free(own);
}

// A count is an int, so a larger block is one element of a type of its size.
static MPI_Datatype large_block(int64_t bytes) {
  MPI_Datatype parts[2] = {MPI_DATATYPE_NULL, MPI_BYTE};
  const int counts[2] = {(int)(bytes / PIECE_BYTES), (int)(bytes % PIECE_BYTES)};
  const MPI_Aint offsets[2] = {0, bytes - counts[1]};
  MPI_Datatype block = MPI_DATATYPE_NULL;
  MPI_Type_contiguous(PIECE_BYTES, MPI_BYTE, &parts[0]);
  MPI_Type_create_struct(2, counts, offsets, parts, &block);
  MPI_Type_free(&parts[0]);
  MPI_Type_commit(&block);
  return block;
}

static const char* start(void* joined, int kind, const void* from, void* to, int64_t bytes,
                         int root) {
  group* own = joined;
  if (is_finalized()) return "it has been finalised";
  const bool is_large = bytes > INT_MAX;
  MPI_Datatype type = is_large ? large_block(bytes) : MPI_BYTE;
  const int count = is_large ? 1 : (int)bytes;
  int code = MPI_SUCCESS;
  if (kind == TRACEFUSE_MPI_ALL_GATHER) {
    code = MPI_Iallgather(from, count, type, to, count, type, own->communicator, &own->request);
  } else if (kind == TRACEFUSE_MPI_ALL_TO_ALL) {
    code = MPI_Ialltoall(from, count, type, to, count, type, own->communicator, &own->request);
  } else {
    code = MPI_Ibcast(to, count, type, root, own->communicator, &own->request);
  }
  if (is_large) MPI_Type_free(&type);  // A transfer that has begun keeps it.
  return text_of(code);
}

static const char* test(void* joined, int* is_done) {
  return text_of(MPI_Test(&((group*)joined)->request, is_done, MPI_STATUS_IGNORE));
}

static void abandon(void) { is_abandoned = true; }

const struct tracefuse_mpi* tracefuse_mpi_query(int version) {
  static const struct tracefuse_mpi table = {join, leave, start, test, abandon};
  return version == TRACEFUSE_MPI_VERSION ? &table : NULL;
}
