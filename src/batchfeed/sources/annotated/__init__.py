"""Detection data sets."""

from batchfeed.sources.annotated.coco import COCO, open_coco
from batchfeed.sources.annotated.dogs import StanfordDogs, open_dogs
from batchfeed.sources.annotated.relations import Relations, open_relations
from batchfeed.sources.annotated.voc import VOC, open_voc
from batchfeed.sources.annotated.yolo import YOLO, open_yolo
from batchfeed.sources.look import Opener

# A VOC tree often holds conversions to the other formats as well, so it goes before those.
OPENERS: tuple[Opener, ...] = (open_relations, open_dogs, open_voc, open_coco, open_yolo)

__all__ = ["COCO", "VOC", "YOLO", "Relations", "StanfordDogs"]
