"""The parallel device. Run as a program, this file is one process of an MPI job."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import tracefuse
import tracefuse.numpy as tnp
from tracefuse import parallel


def check_training(device):
    """Linear regression, beside the same steps in NumPy on whole batches."""
    random = np.random.default_rng(0)
    x, y = random.normal(size=(16, 3)), random.normal(size=16)
    weights = {"w": tracefuse.Variable(np.zeros(3)), "b": tracefuse.Variable(np.zeros(()))}

    @tracefuse.function
    def step(x, y):
        now = tracefuse.tree_map(lambda v: v.get(), weights)
        gradients = tracefuse.grad(lambda p: tnp.mean((x @ p["w"] + p["b"] - y) ** 2))(now)
        for name, mean in parallel.all_reduce(gradients, "mean").items():
            weights[name].assign_sub(0.1 * mean)

    w, b = np.zeros(3), 0.0
    with device:
        for _ in range(10):
            step(*device.shard((x, y)))
            error = x @ w + b - y
            w, b = w - 0.2 * x.T @ error / 16, b - 0.2 * error.mean()
    np.testing.assert_allclose(weights["w"].get(), w, rtol=1e-12)
    np.testing.assert_allclose(weights["b"].get(), b, rtol=1e-12)


@pytest.mark.parametrize("replicas", [2, 4])
def test_training_on_threads_matches_one_replica(replicas):
    check_training(parallel.ParallelDevice(replicas))


@pytest.mark.skipif(shutil.which("mpirun") is None, reason="MPI is not installed")
def test_training_under_mpirun_matches_one_replica():
    consent = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    command = ["mpirun", "--oversubscribe", "-n", "2", sys.executable, __file__]
    done = subprocess.run(command, env=os.environ | consent, capture_output=True, timeout=120)
    assert done.stdout.count(b"4 replicas agree") == 2, done.stderr


def test_collectives_join_packed_components():
    with parallel.ParallelDevice([parallel.Device(), parallel.ParallelDevice(1)]) as device:
        source = np.array([1.0, 2.0])
        x = device.pack([source, np.array([10.0, 20.0])])
        source[:] = 0
        assert np.asarray(parallel.all_gather(x)).tolist() == [1, 2, 10, 20]
        assert np.asarray(parallel.broadcast_from(x, 1)).tolist() == [10, 20]
        parts = device.unpack(parallel.reduce_scatter(x, "max") + parallel.replica_id())
        assert [np.asarray(part).tolist() for part in parts] == [[10], [21]]
        assert "float64[2]" in repr(x)
        with pytest.raises(tracefuse.Error, match="differs between replicas"):
            np.asarray(x)
        with pytest.raises(tracefuse.Error, match="no common shape"):
            device.common_shape(device.pack([np.zeros(1), np.zeros(2)]))


def test_a_function_is_traced_for_each_device():
    count = tracefuse.function(lambda x: parallel.all_reduce(x))
    for replicas in (2, 3):
        with parallel.ParallelDevice(replicas):
            assert float(count(1.0)) == replicas
        assert float(count(1.0)) == 1


def test_an_error_names_its_replica_and_leaves_the_device_usable():
    pick = tracefuse.function(
        lambda i: parallel.all_reduce(tracefuse.raw.GatherV2(np.array([5.0, 7.0]), i, 0))
    )
    with parallel.ParallelDevice(2) as device:
        with pytest.raises(tracefuse.Error, match="replica 1: .*index 9"):
            pick(device.replica_ids() * 9)
        assert float(pick(device.replica_ids())) == 12


if __name__ == "__main__":
    job = parallel.ParallelDevice(2, mpi=parallel.is_mpi_job())
    check_training(job)
    counts = {"a": 1, "b": 10} if job.first_replica == 0 else {"b": 10, "a": 1}
    with job:
        assert parallel.all_reduce(counts) == {"a": job.replica_count, "b": 10 * job.replica_count}
    print(f"{job.replica_count} replicas agree")
