"""JAX processes that share global arrays, with Orbax."""

import os

import jax
import numpy as np
import orbax.checkpoint as ocp
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from record import EPOCHS, FATAL_STEP, FOLDER, SAVED_STEP, note, note_step, training_loader

address, rank, world = os.environ["JOB"].split()
rank = int(rank)
jax.distributed.initialize(address, int(world), rank, coordinator_bind_address=address)
rows = NamedSharding(Mesh(jax.devices(), "data"), PartitionSpec("data"))
loader = training_loader(output="jax", device=rows, last_batch="pad")
manager, step = ocp.CheckpointManager(FOLDER / "checkpoints"), 0
if not FATAL_STEP:
    step = manager.latest_step()
    saved = manager.restore(step, args=ocp.args.Composite(loader=ocp.args.JsonRestore()))
    loader.load_state_dict(saved.loader)

while (epoch := loader.epoch) < EPOCHS:
    for batch in loader:
        assert batch[0].shape == (2 * int(world), 3, 16, 16)
        assert np.isfinite(jax.jit(jax.numpy.mean)(batch[0]))  # waits for the other processes
        step += 1
        note_step(rank, step, epoch, [array.addressable_data(0) for array in batch])
        if step == SAVED_STEP:
            manager.save(
                step, args=ocp.args.Composite(loader=ocp.args.JsonSave(loader.state_dict()))
            )
            manager.wait_until_finished()
    note(rank, finished=epoch)
manager.close()
