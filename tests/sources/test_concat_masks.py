import numpy as np
from support.painted import painted_set

import batchfeed as bf


def test_masks_do_not_depend_on_which_parts_share_a_step(tmp_path):
    outlined = bf.open(painted_set(tmp_path, "segment", 1), task="segment")
    both = bf.sources.Concat([outlined, [bf.apply([], outlined[0])]])

    def masks(batch_size):
        ops, keys = [bf.ops.Resize((200, 300))], ("masks",)
        return bf.Loader(both, ops, batch_size=batch_size, keys=keys).peek()[0][0]

    assert masks(1).any()
    np.testing.assert_array_equal(masks(1), masks(2))
