import pytest

from batchfeed.audit.bottleneck import diagnose


def stats(wait=9.0, **stages):
    usual = dict.fromkeys(("read", "plan", "decode", "render", "python"), 0.0)
    return {"seconds": 10.0, "wait_seconds": wait, "stage_seconds": usual | stages}


@pytest.mark.parametrize(
    ("measured", "functions", "name", "share"),
    [
        (stats(read=30, decode=10), [], "storage", 0.75),
        (stats(read=4, decode=30, render=6), [], "decoding", 0.75),
        (stats(decode=10, render=30), [], "pixels", 0.75),
        (stats(decode=10, python=30), ["blur"], "python op", 0.75),
        (stats(read=10, python=30), [], "decoding", 0.75),  # by Pillow
        (stats(decode=12, plan=9), [], "planning", 0.75),  # which four threads do not share
        (stats(wait=0.5, decode=10), [], "consumer", 0.95),
    ],
)
def test_the_largest_load_is_named(measured, functions, name, share):
    found = diagnose(measured, 4, functions)
    assert (found["name"], found["share"]) == (name, pytest.approx(share))


def test_the_wait_for_the_first_batch_does_not_count():
    assert diagnose(stats(wait=3, decode=5), 4)["name"] == "decoding"
    assert diagnose(stats(wait=3, decode=5), 4, first_wait=3)["name"] == "consumer"
    assert diagnose(stats(wait=10, decode=5), 4, first_wait=10)["name"] == "decoding"
