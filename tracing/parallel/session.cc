#include "tracing/parallel/session.h"

#include <algorithm>

#include "graph/base/interrupt.h"
#include "graph/base/status.h"
#include "runtime/buffers.h"
#include "tracing/parallel/reduce.h"

namespace tracefuse::internal {
namespace {

using Kind = Collective::Kind;

// Below this, one replica combines all inputs sooner than the others would wake up to help.
constexpr int64_t kMinBytesToDivide = 256 << 10;
constexpr auto kInterruptPeriod = std::chrono::milliseconds(50);

bool Match(const Collective& a, const Collective& b) {
  return std::tie(a.kind, a.merge, a.divides, a.group_size, a.dtype, a.dims) ==
         std::tie(b.kind, b.merge, b.divides, b.group_size, b.dtype, b.dims);
}

}  // namespace

class Session::Link : public Communicator {
 public:
  Link(Session& session, int replica) : session_(session), replica_(replica) {
    OfThisThread() = this;
    SetThreadInterruptFlag(&session.is_cancelled_);
  }
  ~Link() override {
    SetThreadInterruptFlag(nullptr);
    OfThisThread() = nullptr;
  }

  absl::StatusOr<Tensor> Exchange(const Collective& collective, const Tensor& input) override {
    return session_.Exchange(replica_, collective, input);
  }

 private:
  Session& session_;
  int replica_;
};

Session::Session(int count, World* world, std::chrono::duration<double> timeout)
    : count_(count), world_(world), timeout_(timeout), seats_(count) {}

int Session::IdOf(size_t replica) const {
  return static_cast<int>(replica) + (world_ != nullptr ? world_->rank() * count_ : 0);
}

void Session::Fail(absl::Status error) {
  if (error.ok()) return;
  failure_.Update(std::move(error));
  is_cancelled_ = true;
  changed_.notify_all();
}

void Session::FailIfDeserted() {
  if (arrived_ == 0 || returned_ == 0) return;
  const auto waiting =
      std::ranges::find_if(seats_, [](const Seat& seat) { return seat.collective.has_value(); });
  const auto gone = std::ranges::find(seats_, true, &Seat::has_returned);
  if (waiting == seats_.end() || !waiting->collective) return;
  Fail(InvalidArgument("the collectives do not match: replica ", IdOf(waiting - seats_.begin()),
                       " runs ", waiting->collective->Describe(), ", but replica ",
                       IdOf(gone - seats_.begin()), " has finished"));
}

void Session::Run(int replica, absl::FunctionRef<absl::Status()> work) {
  absl::Status status;
  try {
    const Link link(*this, replica);
    status = work();
  } catch (const std::exception& exception) {
    status = absl::UnknownError(exception.what());
  }
  // The session may end as soon as the lock is free, so even notifying comes before that.
  const std::lock_guard lock(mutex_);
  Fail(WithContext(status, "replica ", IdOf(replica)));
  seats_[replica].has_returned = true;
  if (++returned_ == count_) all_returned_.notify_one();
  FailIfDeserted();
}

absl::Status Session::Join() {
  std::unique_lock lock(mutex_);
  while (!all_returned_.wait_for(lock, kInterruptPeriod, [&] { return returned_ == count_; })) {
    if (IsInterrupted()) Fail(Interrupted());
  }
  return failure_;
}

absl::Status Session::Meet(std::unique_lock<std::mutex>& lock, bool may_give_up,
                           absl::FunctionRef<absl::Status()> action) {
  const uint64_t meeting = meetings_;
  const auto is_over = [&] { return meetings_ != meeting; };
  if (++arrived_ == count_) {
    lock.unlock();
    absl::Status status = action();
    lock.lock();
    Fail(verdict_ = std::move(status));
    arrived_ = 0;
    ++meetings_;
    changed_.notify_all();
  } else if (may_give_up) {
    FailIfDeserted();
    if (!changed_.wait_for(lock, timeout_, [&] { return is_over() || !failure_.ok(); }) &&
        arrived_ < count_) {
      const auto absent =
          std::ranges::find_if(seats_, [](const Seat& seat) { return !seat.collective; });
      Fail(absl::DeadlineExceededError(Cat("replica ", IdOf(absent - seats_.begin()),
                                           " did not reach a collective within the time limit of ",
                                           timeout_.count(), " s")));
    }
    // Once all have come, the action is reading every seat.
    if (arrived_ == count_) changed_.wait(lock, is_over);
  } else {
    changed_.wait(lock, is_over);
  }
  // All leave a meeting alike, whatever has failed since, so none waits in vain at its second half.
  return is_over() ? verdict_ : failure_;
}

absl::StatusOr<Tensor> Session::Exchange(int replica, const Collective& collective,
                                         const Tensor& input) {
  std::unique_lock lock(mutex_);
  TRACEFUSE_RETURN_IF_ERROR(failure_);
  seats_[replica] = {collective, input};
  TRACEFUSE_RETURN_IF_ERROR(Meet(lock, /*may_give_up=*/true, [&] { return Begin(); }));
  if (is_divided_) {
    lock.unlock();
    Combine(replica, count_);
    lock.lock();
    TRACEFUSE_RETURN_IF_ERROR(Meet(lock, /*may_give_up=*/false, [&] { return End(); }));
  }
  if (collective.kind != Kind::kReduceScatter) return result_;
  return PartOf(result_, IdOf(replica), collective.group_size);
}

// Checks that all replicas ask for the same, and makes room for what this process's give together.
absl::Status Session::Begin() {
  const Collective& first = seats_[0].collective.value();
  int senders = 0;
  for (size_t i = 0; i < seats_.size(); ++i) {
    const Collective& own = seats_[i].collective.value();
    if (!Match(first, own)) {
      return InvalidArgument("the collectives do not match: replica ", IdOf(0), " runs ",
                             first.Describe(), ", but replica ", IdOf(i), " runs ", own.Describe());
    }
    if (own.sends) result_ = seats_[i].input;
    senders += own.sends ? 1 : 0;
  }
  const int total = count_ * (world_ != nullptr ? world_->size() : 1);
  if (first.group_size != total)
    return InvalidArgument(first.Describe(), " cannot run on a device of ", total, " replicas");
  if (world_ != nullptr) {
    const absl::StatusOr<World::Senders> everywhere = world_->AgreeOn(first, senders, count_);
    has_failed_everywhere_ = !everywhere.ok();
    TRACEFUSE_RETURN_IF_ERROR(everywhere.status());
    senders = everywhere->count;
    sender_ = everywhere->rank;
  }
  is_divided_ = false;
  if (first.kind == Kind::kBroadcast) {
    if (senders != 1)
      return InvalidArgument(first.Describe(), " has ", senders, " senders instead of 1");
    if (world_ == nullptr || world_->rank() == sender_) return End();
  }
  Dims dims = first.dims;
  if (first.kind == Kind::kAllGather) dims[0] *= count_;
  result_ = {};  // Its memory may serve again.
  TRACEFUSE_ASSIGN_OR_RETURN(result_, AllocateResult(first.dtype, dims));
  if (first.kind == Kind::kBroadcast) return End();
  is_divided_ = count_ > 1 && result_.bytes() >= kMinBytesToDivide;
  if (is_divided_) return absl::OkStatus();
  Combine(0, 1);
  return End();
}

void Session::Combine(int share, int shares) {
  const Collective& collective = seats_[0].collective.value();
  if (collective.kind == Kind::kAllGather) {
    for (int i = share; i < count_; i += shares) {
      const Tensor& input = seats_[i].input;
      std::copy_n(input.data(), input.bytes(), result_.mutable_data() + i * input.bytes());
    }
    return;
  }
  std::vector<const std::byte*> parts;
  for (const Seat& seat : seats_) parts.push_back(seat.input.data());
  Reduce(collective.merge, collective.dtype, parts, result_.size() * share / shares,
         result_.size() * (share + 1) / shares,
         collective.divides && world_ == nullptr ? count_ : 1, result_.mutable_data());
}

// Joins this process's result with the others', and clears the seats.
absl::Status Session::End() {
  const Collective collective = seats_[0].collective.value();
  {
    const std::lock_guard lock(mutex_);
    std::ranges::fill(seats_, Seat());
  }
  if (world_ == nullptr) return absl::OkStatus();
  TRACEFUSE_ASSIGN_OR_RETURN(result_, world_->Combine(collective, result_, sender_));
  return absl::OkStatus();
}

}  // namespace tracefuse::internal
