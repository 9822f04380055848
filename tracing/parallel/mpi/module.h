/* All that the library asks of MPI. It is a module of its own, opened on demand, so that nothing
 * else needs MPI to be installed.
 *
 * A function returns NULL, or an error's text, which lasts until the next call. Calls must not
 * overlap, though any thread may make them. */
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { TRACEFUSE_MPI_VERSION = 1 };

enum {
  TRACEFUSE_MPI_ALL_GATHER, /* `from` is one block, and `to` gets one from each process. */
  TRACEFUSE_MPI_ALL_TO_ALL, /* `from` has a block for each process, and `to` gets one from each. */
  TRACEFUSE_MPI_BROADCAST   /* `to` is one block, which `root` has and the others get. */
};

struct tracefuse_mpi {
  /* Starts MPI unless the program has, and makes a communicator of all the job's processes. */
  const char* (*join)(void** group, int* rank, int* size);
  void (*leave)(void* group);
  /* Begins a transfer of blocks of `bytes`. A group has one at a time. */
  const char* (*start)(void* group, int kind, const void* from, void* to, int64_t bytes, int root);
  const char* (*test)(void* group, int* is_done);
  /* Says that a transfer will never finish, so that the job is aborted when this process ends. */
  void (*abandon)(void);
};

/* NULL for another version. */
const struct tracefuse_mpi* tracefuse_mpi_query(int version);

#ifdef __cplusplus
}
#endif
