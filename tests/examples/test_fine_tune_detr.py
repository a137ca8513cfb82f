import re
from types import SimpleNamespace

import numpy as np
import pytest
from support.painted import COLOURS, painted_set

import batchfeed as bf

pytestmark = pytest.mark.frameworks


@pytest.fixture
def example(example):
    pytest.importorskip("transformers")
    return example("fine_tune_detr")


def test_it_trains_and_scores(example, tmp_path, capsys):
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    backbone = ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    sizes = {"d_model": 32, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "num_queries": 8}
    own = {"backbone_config": backbone, "backbone": None, "use_timm_backbone": False}
    config = DetrConfig(
        encoder_layers=1, decoder_layers=1, use_pretrained_backbone=False, **own, **sizes
    )
    DetrForObjectDetection(config).save_pretrained(tmp_path / "model")
    options = f"--epochs 5 --size 48 --learning-rate 0.01 --device cpu --model {tmp_path}/model"
    scores = example.main([str(painted_set(tmp_path, "detect", 4)), *options.split()])
    losses = re.findall(r"epoch \d: loss (\d+\.\d+)", capsys.readouterr().out)
    assert len(losses) == 5 and float(losses[-1]) < float(losses[0])
    assert scores.classes == ("red", "green", "blue", "yellow") and 0 <= scores.mean < 1


def test_a_model_that_finds_the_colours_scores_high(example, tmp_path):
    import torch

    class Finder(torch.nn.Module):
        def forward(self, pixel_values, pixel_mask):
            boxes = np.zeros((len(pixel_values), 4, 4), np.float32)
            for row, label in np.ndindex(boxes.shape[:2]):
                shown, pixels = pixel_mask[row].numpy(), pixel_values[row].numpy()
                fits = np.where(COLOURS[label, :, None, None], pixels > 0.3, pixels < -1.7)
                ys, xs = (shown & fits.all(0)).nonzero()
                sides = [shown[0].sum(), shown[:, 0].sum()] * 2
                boxes[row, label] = np.divide(
                    [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], sides
                )
            centred = torch.tensor(bf.detection.convert_boxes(boxes, "xyxy", "cxcywh"))
            return SimpleNamespace(
                logits=torch.eye(4, 5).expand(len(boxes), 4, 5), pred_boxes=centred
            )

    source = bf.open(painted_set(tmp_path, "detect", 3), split="val")
    options = {"batch_size": 2, "collate": bf.collate.DETR(), "output": "torch"}
    loader = bf.Loader(source, bf.recipes.detr_eval(160, 300), **options)
    assert example.evaluate(Finder(), loader, source, "cpu").figures["AP75"] == 1
