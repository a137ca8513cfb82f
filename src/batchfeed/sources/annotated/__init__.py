"""Data sets of images with objects in them."""

from batchfeed.sources.annotated.box_table import BoxTable, BoxTableFormat
from batchfeed.sources.annotated.coco import COCO, COCOFormat
from batchfeed.sources.annotated.dogs import StanfordDogs, StanfordDogsFormat
from batchfeed.sources.annotated.dota import DOTA, DOTAFormat
from batchfeed.sources.annotated.labelme import Labelme, LabelmeFormat
from batchfeed.sources.annotated.other_tools import OtherTools
from batchfeed.sources.annotated.relations import Relations, RelationsFormat
from batchfeed.sources.annotated.voc import VOC, VOCFormat
from batchfeed.sources.annotated.yolo import YOLO, YOLOFormat

# A set often holds conversions of itself, so those that keep the most go first.
FORMATS = (
    RelationsFormat(),
    StanfordDogsFormat(),
    VOCFormat(),
    COCOFormat(),
    YOLOFormat(),
    DOTAFormat(),
    LabelmeFormat(),
    BoxTableFormat(),
    OtherTools(),
)

__all__ = ["COCO", "DOTA", "VOC", "YOLO", "BoxTable", "Labelme", "Relations", "StanfordDogs"]
