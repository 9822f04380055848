"""Parallel devices and their collectives: `tracefuse.parallel`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tracefuse import _core, _tree
from tracefuse._arguments import ArrayLike
from tracefuse._array import Array

__all__ = [
    "Device",
    "ParallelDevice",
    "all_gather",
    "all_reduce",
    "broadcast_from",
    "is_mpi_job",
    "reduce_scatter",
    "replica_count",
    "replica_id",
]

Reduction = Literal["sum", "mean", "min", "max"]


@dataclass(frozen=True)
class Device:
    """One replica's place. It has a thread on each of `cores`, or without those one, anywhere."""

    kind: str = "cpu"
    cores: Sequence[int] = ()


class ParallelDevice:
    """Inside `with`, each op and compiled function runs once for each replica.

    `devices` is a number of replicas that divide this process's cores, or a list of members, which
    may be parallel devices again. With `mpi`, the devices of all the job's processes become one.
    A replica waits `timeout` seconds for the others at a collective.
    """

    def __init__(
        self,
        devices: "int | Sequence[Device | ParallelDevice]",
        *,
        mpi: bool = False,
        timeout: float = 300,
    ) -> None:
        if isinstance(devices, int):
            members = _core.split_cores(devices)
        else:
            members = [
                _core.Member("cpu", [], each._device)
                if isinstance(each, ParallelDevice)
                else _core.Member(each.kind, list(each.cores), None)
                for each in devices
            ]
        self._device: _core.Parallel = _core.make_parallel(members, mpi, timeout)

    @property
    def replica_count(self) -> int:
        """Over all processes."""
        return self._device.replica_count

    @property
    def local_count(self) -> int:
        """How many replicas this process has."""
        return self._device.local_count

    @property
    def first_replica(self) -> int:
        """The id of the first of those."""
        return self._device.first_replica

    def __enter__(self) -> "ParallelDevice":
        _core.enter_parallel(self._device)
        return self

    def __exit__(self, *exception: object) -> None:
        _core.leave_parallel()

    def pack(self, components: Sequence[ArrayLike]) -> Array:
        """A parallel array, from one of one dtype for each member. Their shapes may differ."""
        return self._device.pack(components)

    def unpack(self, x: ArrayLike) -> list[Array]:
        """One array for each member."""
        return self._device.unpack(x)

    def broadcast(self, x: ArrayLike) -> Array:
        """The same for every replica. Ops do this to an ordinary array themselves."""
        return self._device.broadcast(x)

    def shard(self, batch: Any) -> Any:
        """Each replica's equal part of the first axis, for nested arrays that every process has."""
        return _tree.tree_map(self._device.shard, batch)

    def replica_ids(self) -> Array:
        """A parallel array of 0, 1, ... over all processes."""
        return self._device.replica_ids()

    def common_shape(self, x: ArrayLike) -> tuple[int, ...]:
        """Raises an error if the components' shapes differ."""
        return tuple(self._device.common_shape(x))


def is_mpi_job() -> bool:
    """Whether mpirun, or another MPI launcher, started this process."""
    return _core.is_mpi_job()


def replica_count() -> int:
    """Of the current parallel device, and 1 without one."""
    return _core.replica_count()


def replica_id() -> Array:
    """Each replica's own number on the current parallel device."""
    return _core.replica_id()


def _key_order(path: _tree.Path) -> list[str]:
    """The same in every process. Keys such as objects, whose text is not, keep their order."""
    return [repr(key) if type(key) in (str, int) else "" for key in path]


def all_reduce(arrays: Any, reduction: Reduction = "sum") -> Any:
    """Reduces each of nested arrays over the replicas. The small ones travel together."""
    # Each process may have built its dicts in another order.
    leaves, paths = _tree.leaves(arrays), _tree.paths(arrays)
    order = sorted(range(len(leaves)), key=lambda i: _key_order(paths[i]))
    reduced = dict(zip(order, _core.all_reduce([leaves[i] for i in order], reduction), strict=True))
    return _tree.refill(arrays, (reduced[i] for i in range(len(leaves))))


def all_gather(x: ArrayLike) -> Array:
    """The replicas' arrays, joined along the first axis."""
    return _core.all_gather(x)


def reduce_scatter(x: ArrayLike, reduction: Reduction = "sum") -> Array:
    """Each replica's equal part of the first axis of `all_reduce(x)`."""
    return _core.reduce_scatter(x, reduction)


def broadcast_from(x: ArrayLike, root: int = 0) -> Array:
    """The array of the replica `root`. The others give one of the same dtype and shape."""
    return _core.broadcast_from(x, root)
