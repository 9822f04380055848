"""One program on several replicas: threads of this process, or the processes of an MPI job.

with ParallelDevice(2) as device:
    loss = step(device.shard(batch))    # `step` calls all_reduce(gradients, "mean")
"""

from tracefuse._parallel import *  # noqa: F403
