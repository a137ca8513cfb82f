"""JAX arrays. The checks share an interpreter of their own, with two CPU devices."""

import importlib.util

import pytest
from support.streams import python

pytestmark = [
    pytest.mark.frameworks,
    pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="JAX is not installed"),
]

START = """
        import sys, jax, numpy as np, pytest, batchfeed as bf
        def make(dtype="float32", **options):
            ops = [bf.ops.Resize((128, 128)), bf.ops.Normalize(0.45, 0.22, dtype=dtype)]
            return bf.Loader(bf.open(sys.argv[1]), ops, batch_size=4, **options)
"""

NOT_COPIED_AND_INTACT = """
        from batchfeed.engine.buffers import Buffers
        made, take = set(), Buffers.take
        Buffers.take = lambda *given: (made.add((memory := take(*given)).ctypes.data), memory)[1]
        for dtype in ("float32", "bfloat16"):
            batches = list(make(dtype, output="jax", epochs=3, last_batch="discard"))
            assert batches[0]["image"].unsafe_buffer_pointer() in made
            for ours, plain in zip(batches, make(epochs=3, last_batch="discard"), strict=True):
                assert isinstance(ours["image"], jax.Array) and ours["image"].dtype == dtype
                assert (ours["image"] == jax.numpy.asarray(plain["image"]).astype(dtype)).all()
                assert ours["key"] == plain["key"] and (ours["label"] == plain["label"]).all()
        with pytest.raises(bf.CollateError, match="4294967296 does not fit JAX's int32"):
            bf.Loader(bf.sources.Arrays(id=np.array([2**32])), output="jax").peek()
"""

DEVICES_AND_SHARDINGS = """
        from jax.sharding import Mesh, NamedSharding, PartitionSpec
        devices = jax.devices()
        for step in make(output="jax", splits=2, device=devices[::-1]):
            assert [batch["image"].devices() for batch in step] == [{devices[1]}, {devices[0]}]
        rows = NamedSharding(Mesh(np.array(devices), "data"), PartitionSpec("data"))
        sharded = make(output="jax", device=rows, last_batch="pad")
        for ours, plain in zip(sharded, make(last_batch="pad"), strict=True):
            assert ours["image"].sharding == ours["valid"].sharding == rows
            assert (ours["image"].addressable_shards[1].data == plain["image"][2:]).all()
        seen = []
        with pytest.raises(bf.CollateError, match="last_batch='pad'"):
            seen.extend(make(output="jax", device=rows))
        assert len(seen) == 5
        with pytest.raises(TypeError, match="jax.Device"):
            make(output="jax", device="cpu")
"""


def test_arrays_are_not_copied_and_go_to_their_devices_and_shardings(photos):
    program = START + NOT_COPIED_AND_INTACT + DEVICES_AND_SHARDINGS
    python(program, photos, XLA_FLAGS="--xla_force_host_platform_device_count=2")
