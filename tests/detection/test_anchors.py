import pickle

import numpy as np
import pytest
from support.detection import recorded

from batchfeed.detection import Anchors

LEVELS = ["fpn_p2", "fpn_p3", "fpn_p4", "fpn_p5", "fpn_p6"]


@pytest.mark.parametrize("name", ["c4", "classic9", "custom", *LEVELS])
def test_anchors_equal_gluoncvs(name):
    case = recorded("anchors", name)
    anchors = Anchors(case.stride, case.scales, case.ratios, case.base_size.item())
    made = anchors(case.feature_shape * case.stride)
    assert made.dtype == np.float32
    np.testing.assert_array_equal(made, case.anchors)


def test_feature_maps_have_the_sizes_of_resnets():
    case = recorded("anchors", "feature_maps")
    for size, c4, fpn in zip(case.image_hw, case.c4, case.fpn, strict=True):
        assert Anchors.c4().shapes(size) == [(*shape, 15) for shape in c4]
        assert Anchors.fpn().shapes(size) == [(*shape, 3) for shape in fpn]


def test_the_presets_are_the_model_zoos():
    c4, fpn = Anchors.c4()((600, 800)), Anchors.fpn()((800, 1067))
    assert (c4.shape, c4[0].tolist()) == ((28500, 4), [-15, -4, 30, 19])
    assert (fpn.shape, fpn[0].tolist()) == ((213663, 4), [-22, -10, 25, 13])


def test_levels_come_finest_first_and_may_have_several_scales():
    both = Anchors((8, 16), [(1, 2), 4], (0.5, 1))((40, 50))
    parts = [Anchors(8, (1, 2), (0.5, 1))((40, 50)), Anchors(16, 4, (0.5, 1))((40, 50))]
    np.testing.assert_array_equal(both, np.concatenate(parts))


def test_anchors_cover_an_image_of_any_size():
    # GluonCV's grid ends at 2048 pixels.
    anchors = Anchors.c4()((32, 4000))
    assert len(anchors) == 2 * 250 * 15
    assert (anchors[-1, 0] + anchors[-1, 2]) / 2 == 249 * 16 + 7.5


def test_anchors_are_values():
    assert pickle.loads(pickle.dumps(Anchors.fpn())) == Anchors.fpn() != Anchors.c4()
    assert len({Anchors.c4(), Anchors([16], [2, 4, 8, 16, 32], [0.5, 1, 2])}) == 1
    assert eval(repr(Anchors.c4())) == Anchors.c4()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (((4, 8), (1, 2, 3), 1), "an entry for each of the 2 strides"),
        ((0, 1, 1), "strides must be at least 1"),
        ((8, 1, 0), "ratios must be positive"),
        ((8, 0.01, 1), "a pixel wide or less"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        Anchors(*arguments)


def test_the_size_is_a_pair_or_two_numbers():
    anchors = Anchors(16, 1, 1)
    for found in (anchors((16, 32)), anchors(16, 32), anchors(height=16, width=32)):
        assert found.shape == (2, 4)
        assert (found[1] - found[0]).tolist() == [16, 0, 16, 0]
