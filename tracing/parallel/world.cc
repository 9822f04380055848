#include "tracing/parallel/world.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <mutex>
#include <thread>

#include "graph/base/status.h"
#include "runtime/buffers.h"
#include "tracing/parallel/mpi/module.h"
#include "tracing/parallel/reduce.h"

namespace tracefuse::internal {
namespace {

constexpr char kModule[] = "libtracefuse_mpi.so";
// MPI only moves data while it is polled, so a wait is mostly polling. The pauses let a process
// that shares this core catch up; yielding instead would give a whole time slice to any other.
constexpr auto kPolling = std::chrono::microseconds(300);
constexpr auto kPause = std::chrono::microseconds(20);

// MPI_THREAD_SERIALIZED allows any thread to call, but only one at a time.
std::mutex mpi_mutex;

absl::StatusOr<const tracefuse_mpi*> OpenModule() {
  Dl_info self{};
  dladdr(kModule, &self);
  std::error_code ignored;
  const std::filesystem::path beside =
      std::filesystem::absolute(self.dli_fname, ignored).replace_filename(kModule);
  void* module = dlopen(exists(beside, ignored) ? beside.c_str() : kModule, RTLD_NOW | RTLD_LOCAL);
  const auto query = reinterpret_cast<decltype(&tracefuse_mpi_query)>(
      module != nullptr ? dlsym(module, "tracefuse_mpi_query") : nullptr);
  if (query == nullptr) {
    return absl::FailedPreconditionError(
        Cat("cannot use MPI: ", dlerror(), "; it must be installed, also when tracefuse is built"));
  }
  const tracefuse_mpi* mpi = query(TRACEFUSE_MPI_VERSION);
  if (mpi == nullptr) return absl::FailedPreconditionError(Cat(kModule, " is of another version"));
  return mpi;
}

absl::Status FromMpi(const char* error) {
  return error == nullptr ? absl::OkStatus() : absl::UnavailableError(Cat("MPI: ", error));
}

}  // namespace

struct World::Note {
  static Note Of(absl::string_view text, absl::StatusCode code = absl::StatusCode::kOk) {
    Note note{.code = code};
    for (const char c : text) note.hash = note.hash * 0x100000001b3 + c;
    text.copy(note.text, sizeof note.text - 1);
    return note;
  }

  absl::StatusCode code = absl::StatusCode::kOk;
  int senders = 0;
  uint64_t hash = 0;    // Of the whole text.
  char text[496] = {};  // What the process does, or its error.
};

absl::StatusOr<std::unique_ptr<World>> World::Join(int replicas,
                                                   std::chrono::duration<double> timeout) {
  std::unique_ptr<World> world(new World);
  world->timeout_ = timeout;
  TRACEFUSE_ASSIGN_OR_RETURN(world->mpi_, OpenModule());
  {
    const std::lock_guard lock(mpi_mutex);
    TRACEFUSE_RETURN_IF_ERROR(
        FromMpi(world->mpi_->join(&world->group_, &world->rank_, &world->size_)));
  }
  TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<Note> notes,
                             world->SwapNotes({.senders = replicas}));
  for (size_t rank = 0; rank < notes.size(); ++rank) {
    if (notes[rank].senders == notes[0].senders) continue;
    return InvalidArgument("every process needs as many replicas, but rank 0 has ",
                           notes[0].senders, " and rank ", rank, " has ", notes[rank].senders);
  }
  return world;
}

World::~World() {
  const std::lock_guard lock(mpi_mutex);
  if (group_ != nullptr && broken_.ok()) mpi_->leave(group_);
}

absl::Status World::Transfer(int kind, const Tensor& from, Tensor to, int64_t bytes, int root) {
  TRACEFUSE_RETURN_IF_ERROR(broken_);
  const auto start = std::chrono::steady_clock::now();
  auto last_pause = start;
  std::unique_lock lock(mpi_mutex);
  broken_ = FromMpi(mpi_->start(group_, kind, from.data(), to.mutable_data(), bytes, root));
  for (int is_done = 0; broken_.ok();) {
    broken_ = FromMpi(mpi_->test(group_, &is_done));
    if (broken_.ok() && is_done != 0) return absl::OkStatus();
    const auto now = std::chrono::steady_clock::now();
    if (now - last_pause < kPolling) continue;
    lock.unlock();
    if (now - start > timeout_) {
      broken_.Update(absl::DeadlineExceededError(
          Cat("rank ", rank_, " waited for the other processes beyond the time limit of ",
              timeout_.count(), " s, so the job cannot go on")));
    }
    std::this_thread::sleep_for(kPause);
    last_pause = std::chrono::steady_clock::now();
    lock.lock();
  }
  // MPI cannot cancel a collective, so it may touch these buffers until the process ends.
  static auto* const abandoned = new std::vector<Tensor>;
  abandoned->insert(abandoned->end(), {from, to});
  mpi_->abandon();
  return broken_;
}

absl::StatusOr<std::vector<World::Note>> World::SwapNotes(const Note& own) {
  Tensor from(DType::kUInt8, {sizeof own});
  const Tensor to(DType::kUInt8, {size_, sizeof own});
  std::memcpy(from.mutable_data(), &own, sizeof own);
  TRACEFUSE_RETURN_IF_ERROR(Transfer(TRACEFUSE_MPI_ALL_GATHER, from, to, sizeof own));
  std::vector<Note> notes(size_);
  std::memcpy(notes.data(), to.data(), to.bytes());
  return notes;
}

absl::StatusOr<World::Senders> World::Agree(const Note& own, int replicas) {
  TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<Note> notes, SwapNotes(own));
  for (const Note& note : notes) {
    if (note.code != absl::StatusCode::kOk) return absl::Status(note.code, note.text);
  }
  Senders senders;
  for (int rank = 0; rank < size_; ++rank) {
    if (notes[rank].hash != notes[0].hash) {
      return InvalidArgument("the collectives do not match: replica 0 ", notes[0].text,
                             ", but replica ", rank * replicas, " ", notes[rank].text);
    }
    senders.count += notes[rank].senders;
    if (notes[rank].senders > 0) senders.rank = rank;
  }
  return senders;
}

absl::StatusOr<World::Senders> World::AgreeOn(const Collective& collective, int senders,
                                              int replicas) {
  Note note = Note::Of("runs " + collective.Describe());
  note.senders = senders;
  return Agree(note, replicas);
}

absl::Status World::AgreeOnEnd(const absl::Status& own, int replicas) {
  const absl::Status all =
      Agree(own.ok() ? Note::Of("has finished") : Note::Of(own.message(), own.code()), replicas)
          .status();
  return own.ok() ? all : own;
}

// MPI_Allreduce may add in any order, and lacks some dtypes. Here each process gets one block from
// every other, merges them by rank, and hands the block back to all. That moves as many bytes.
absl::StatusOr<Tensor> World::ReduceInOrder(const Collective& collective, const Tensor& local) {
  const DType dtype = local.dtype();
  const int64_t block = (local.size() + size_ - 1) / size_;
  const int64_t block_bytes = block * SizeOf(dtype);
  Tensor padded = local;
  if (block * size_ != local.size()) {
    TRACEFUSE_ASSIGN_OR_RETURN(padded, AllocateResult(dtype, {size_, block}));
    std::fill(std::copy_n(local.data(), local.bytes(), padded.mutable_data()),
              padded.mutable_data() + padded.bytes(), std::byte());
  }
  TRACEFUSE_ASSIGN_OR_RETURN(const Tensor blocks, AllocateResult(dtype, {size_, block}));
  TRACEFUSE_ASSIGN_OR_RETURN(Tensor merged, AllocateResult(dtype, {block}));
  TRACEFUSE_RETURN_IF_ERROR(Transfer(TRACEFUSE_MPI_ALL_TO_ALL, padded, blocks, block_bytes));
  std::vector<const std::byte*> parts;
  for (int rank = 0; rank < size_; ++rank) parts.push_back(blocks.data() + rank * block_bytes);
  Reduce(collective.merge, dtype, parts, 0, block, collective.divides ? collective.group_size : 1,
         merged.mutable_data());
  TRACEFUSE_RETURN_IF_ERROR(Transfer(TRACEFUSE_MPI_ALL_GATHER, merged, blocks, block_bytes));
  return blocks.Reshaped(local.dims());
}

absl::StatusOr<Tensor> World::Combine(const Collective& collective, const Tensor& local,
                                      int sender) {
  if (collective.kind == Collective::Kind::kBroadcast) {
    TRACEFUSE_RETURN_IF_ERROR(
        Transfer(TRACEFUSE_MPI_BROADCAST, local, local, local.bytes(), sender));
    return local;
  }
  if (collective.kind != Collective::Kind::kAllGather) return ReduceInOrder(collective, local);
  Dims dims = local.dims();
  dims[0] *= size_;
  TRACEFUSE_ASSIGN_OR_RETURN(const Tensor all, AllocateResult(local.dtype(), dims));
  TRACEFUSE_RETURN_IF_ERROR(Transfer(TRACEFUSE_MPI_ALL_GATHER, local, all, local.bytes()));
  return all;
}

}  // namespace tracefuse::internal
