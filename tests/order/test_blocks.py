"""`bf.samplers.Blocks`."""

import itertools

import numpy as np
import pytest

import batchfeed as bf


class Sharded(bf.sources.Source):
    def __init__(self, sizes):
        self.starts, self.expected = np.cumsum([0, *sizes]), []

    def __len__(self):
        return int(self.starts[-1])

    blocks = property(lambda self: self.starts)

    def expect(self, runs, executor):
        self.expected.append(runs)

    def read(self, indices, fields, executor):
        runs = self.expected[-1]
        assert ((runs[:, :1] <= indices) & (indices < runs[:, 1:])).any(axis=0).all()
        return {"number": indices.copy()}


def loader(source, window=4, **options):
    return bf.Loader(source, sampler=bf.samplers.Blocks(window), workers=0, **options)


def numbers(batches):
    return [n for b in batches for n in b["number"][b.get("valid", slice(None))].tolist()]


@pytest.mark.parametrize("world", [1, 2, 3, 5])
@pytest.mark.parametrize("sizes", [[40, 0, 7, 33, 1, 50, 29], [3], [100]])
def test_each_sample_comes_once_an_epoch(sizes, world):
    ranks = [loader(Sharded(sizes), batch_size=3, shard=(r, world)) for r in range(world)]
    first, second = ([n for rank in ranks for n in numbers(rank)] for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(sum(sizes)))
    assert first != second or len(first) == 3


def test_a_state_resumes_on_other_ranks():
    source = Sharded([30] * 9)
    whole, first = numbers(loader(source, batch_size=6)), loader(source, batch_size=6)
    seen = numbers(itertools.islice(first, 7))
    ranks = [loader(source, batch_size=2, shard=(r, 3)) for r in range(3)]
    for rank in ranks:
        rank.load_state_dict(first.state_dict() | {"data": ""})
    assert seen + np.array(list(map(numbers, ranks))).T.ravel().tolist() == whole
    with pytest.raises(bf.StateError, match="Blocks"):
        loader(source, 5).load_state_dict(first.state_dict())


def test_few_shards_are_open_and_ranks_share_none():
    sources = [Sharded([64] * 16) for _ in range(2)]
    ranks = [list(loader(sources[r], batch_size=8, shard=(r, 2))) for r in range(2)]
    assert {len(set(batch["number"] // 64)) for rank in ranks for batch in rank} == {2}
    assert not {n // 64 for n in numbers(ranks[0])} & {n // 64 for n in numbers(ranks[1])}
    assert len(sources[0].expected[0]) == 2


def test_combined_sources_keep_their_shards():
    joined = bf.sources.Concat([Sharded([4, 6]), bf.sources.Arrays(number=np.arange(1500))])
    assert joined.blocks.tolist() == [0, 4, 10, 1034, 1510]
    part = bf.sources.Subset(Sharded([4, 6, 5]), [1, 2, 5, 12, 13])
    assert part.blocks.tolist() == [0, 2, 3, 5]
    assert sorted(numbers(loader(part, 2))) == [1, 2, 5, 12, 13]
