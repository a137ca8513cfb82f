"""Array maths for object detection: anchors, overlaps, training targets and scores.

Boxes are x1, y1, x2, y2 in continuous pixels. Inputs may be NumPy arrays, lists, or the tensors of
PyTorch and JAX; results are NumPy arrays.
"""

from batchfeed.detection.anchors import Anchors
from batchfeed.detection.boxes import box_iou, convert_boxes, decode_boxes, encode_boxes, nms
from batchfeed.detection.coco_ap import COCOMeanAP, COCOScores
from batchfeed.detection.mean_ap import VOCMeanAP
from batchfeed.detection.metric import AveragePrecision
from batchfeed.detection.rcnn import rcnn_targets, sample_rois
from batchfeed.detection.results import coco_results
from batchfeed.detection.rpn import rpn_targets
from batchfeed.detection.yolo import YOLO3_ANCHORS, YOLO3_STRIDES, yolo_targets

__all__ = [
    "YOLO3_ANCHORS",
    "YOLO3_STRIDES",
    "Anchors",
    "AveragePrecision",
    "COCOMeanAP",
    "COCOScores",
    "VOCMeanAP",
    "box_iou",
    "coco_results",
    "convert_boxes",
    "decode_boxes",
    "encode_boxes",
    "nms",
    "rcnn_targets",
    "rpn_targets",
    "sample_rois",
    "yolo_targets",
]
