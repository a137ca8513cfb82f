"""Ray actors, on a real cluster of two nodes on loopback and on one that bf.Ray starts."""

import os
import tempfile
import traceback

import pytest
from support.offline import OFFLINE
from support.streams import frozen, labels, numbers, python
from support.workers import busy_loader, dying_once, eventually, is_alive, with_pid

import batchfeed as bf

pytestmark = pytest.mark.frameworks
NODE = {"num_cpus": 1, "object_store_memory": 100 << 20, "resources": {"TPU": 0}}


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in OFFLINE.items():
            patch.setenv(name, value)
        ray = pytest.importorskip("ray")
        from ray.cluster_utils import Cluster

        from batchfeed.workers.cluster import keeping_to_this_machine

        with keeping_to_this_machine():
            cluster = Cluster()
            try:
                cluster.add_node(node_ip_address="127.0.0.1", include_dashboard=False, **NODE)
                cluster.add_node(node_ip_address="127.0.0.1", **NODE)
                yield cluster
            finally:
                ray.shutdown()
                cluster.shutdown()


def actors(cluster, count):
    return bf.Ray(count, address=cluster.address)


def test_the_bytes_are_those_of_threads_though_an_actor_is_killed(
    cluster, photos, tmp_path, caplog
):
    killer = dying_once(tmp_path / "mark", bf.open(photos).key(9))
    with busy_loader(photos, killer, workers=actors(cluster, 1)) as loader:
        batches = list(loader)
    assert frozen(batches) == frozen(busy_loader(photos, dict.copy, workers=2))
    assert batches[0]["image"].flags.writeable
    assert (tmp_path / "mark").exists() and "a worker was lost" in caplog.text


def test_one_actor_on_a_full_cluster(cluster, tmp_path, monkeypatch, caplog):
    """It starts all the same, works a bounded way ahead, sends errors whole, and ends."""
    monkeypatch.setattr("batchfeed.workers.actors._PATIENCE_SECONDS", 0.3)
    ops = [
        with_pid(),
        lambda sample: (tmp_path / str(sample["label"])).touch() or sample,
        lambda sample: sample if sample["label"] < 3 else 1 / 0,
    ]
    greedy = bf.Ray(1, cluster.address, {"num_cpus": 64})
    with bf.Loader(numbers(99), ops, workers=greedy, prefetch=2) as loader:
        batches = iter(loader)
        pid = int(next(batches)["pid"][0])
        assert "without a CPU of its own" in caplog.text
        loader.peek()  # waits behind all that was submitted
        assert sorted(os.listdir(tmp_path)) == ["0", "1", "2"]
        assert labels([next(batches), next(batches)]) == [[1], [2]]
        with pytest.raises(bf.SampleError) as caught:
            next(batches)
    assert type(caught.value.__cause__) is ZeroDivisionError
    assert "else 1 / 0" in "".join(traceback.format_exception(caught.value))
    eventually(lambda: not is_alive(pid))


def test_a_lost_node_costs_no_data(cluster, photos):
    def with_node(sample):
        import ray

        return sample | {"node": ray.get_runtime_context().get_node_id()}

    (second,) = cluster.worker_nodes
    options = {"epochs": None, "keys": ("image", "label", "node")}
    expected = iter(busy_loader(photos, lambda sample: sample | {"node": ""}, **options))
    with busy_loader(photos, with_node, workers=actors(cluster, 2), **options) as loader:
        batches, nodes = iter(loader), []

        def step():
            *ours, node = next(batches)
            assert frozen(ours) == frozen(next(expected)[:2])
            nodes.append(node[0])

        eventually(lambda: step() or len(set(nodes)) == 2, 60)
        cluster.remove_node(second, allow_graceful=False)
        for _ in range(20):
            step()
    assert set(nodes[-10:]) == {cluster.head_node.node_id}


def test_the_cluster_of_ray_start_is_joined(cluster, tmp_path):
    (tmp_path / "ray").mkdir()
    (tmp_path / "ray/ray_current_cluster").write_text(cluster.address)  # as `ray start` leaves it
    program = """
        import ray
        from batchfeed.workers.cluster import connect
        print("joined", connect(None), ray.get_runtime_context().gcs_address)
    """
    printed = python(program, **OFFLINE, RAY_ADDRESS="", RAY_TMPDIR=str(tmp_path))
    assert f"joined False {cluster.address}" in printed


def test_a_local_cluster_keeps_to_loopback_and_ends_with_the_program():
    pytest.importorskip("ray")
    program = """
        import os, numpy as np, ray, batchfeed as bf
        source, ops = bf.sources.Arrays(label=np.arange(5)), [lambda s: s | {"pid": os.getpid()}]
        batches = iter(bf.Loader(source, ops, batch_size=2, workers=bf.Ray(1)))
        batch = next(batches)
        assert batch["label"].tolist() == [0, 1]
        assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
        started = ray._private.worker._global_node.all_processes
        assert "dashboard" not in started
        print("pids", batch["pid"][0], *(i.process.pid for all in started.values() for i in all))
    """
    with tempfile.TemporaryDirectory() as folder:  # short enough for Ray's sockets
        printed = python(program, **OFFLINE, RAY_ADDRESS="", RAY_TMPDIR=folder)
    pids = [int(pid) for pid in printed.partition("pids")[2].splitlines()[0].split()]
    eventually(lambda: not any(map(is_alive, pids)))
