"""Recipes: functions that return a plain list of ops, to be used as it is or edited."""

from batchfeed.recipes.classification import (
    CLIP_MEAN,
    CLIP_STD,
    IMAGENET_MEAN,
    IMAGENET_STD,
    clip_eval,
    clip_train,
    digits,
    dino,
    gan_imagenet,
    imagenet_eval,
    imagenet_modern,
    imagenet_train,
    inception_eval,
    inception_train,
)
from batchfeed.recipes.detection import (
    detr_eval,
    detr_train,
    faster_rcnn_eval,
    faster_rcnn_train,
    lsj_eval,
    lsj_train,
    yolo3_eval,
    yolo3_train,
)
from batchfeed.recipes.segmentation import segmentation_eval, segmentation_train
from batchfeed.recipes.video import video_eval, video_train
from batchfeed.recipes.yolo import yolo_eval, yolo_train

__all__ = [
    "CLIP_MEAN",
    "CLIP_STD",
    "IMAGENET_MEAN",
    "IMAGENET_STD",
    "clip_eval",
    "clip_train",
    "detr_eval",
    "detr_train",
    "digits",
    "dino",
    "faster_rcnn_eval",
    "faster_rcnn_train",
    "gan_imagenet",
    "imagenet_eval",
    "imagenet_modern",
    "imagenet_train",
    "inception_eval",
    "inception_train",
    "lsj_eval",
    "lsj_train",
    "segmentation_eval",
    "segmentation_train",
    "video_eval",
    "video_train",
    "yolo3_eval",
    "yolo3_train",
    "yolo_eval",
    "yolo_train",
]
