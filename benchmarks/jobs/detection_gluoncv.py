import gluoncv
from gluoncv.data import VOCDetection, batchify
from gluoncv.data.transforms.presets.rcnn import FasterRCNNDefaultTrainTransform
from gluoncv.data.transforms.presets.yolo import YOLO3DefaultTrainTransform
from harness import serve
from mxnet.gluon.data import DataLoader

MODELS = {
    "c4": "faster_rcnn_resnet50_v1b_voc",
    "fpn": "faster_rcnn_fpn_resnet50_v1b_coco",
    "yolo": "yolo3_darknet53_voc",
}


def start(threads, root, splits, batch_size, recipe):
    # The network only supplies anchors and the sizes of feature maps, so it needs no weights.
    net = gluoncv.model_zoo.get_model(MODELS[recipe], pretrained=False, pretrained_base=False)
    net.initialize()
    if recipe == "yolo":
        transform = YOLO3DefaultTrainTransform(416, 416, net)
        join = batchify.Tuple(*[batchify.Stack()] * 6, batchify.Pad(axis=0, pad_val=-1))
    else:
        transform = FasterRCNNDefaultTrainTransform(
            net.short, net.max_size, net, ashape=net.ashape, multi_stage=recipe == "fpn"
        )
        join = batchify.FasterRCNNTrainBatchify(net)
    # Long epochs spare it the stall between epochs.
    splits = splits * -(-2000 // len(VOCDetection(root, splits, preload_label=False)))
    loader = DataLoader(
        VOCDetection(root, splits).transform(transform),
        batch_size,
        shuffle=True,
        last_batch="rollover",
        batchify_fn=join,
        num_workers=threads,
    )
    while True:
        for images, *_ in loader:
            images.wait_to_read()
            yield len(images)


if __name__ == "__main__":
    serve(start, "0.10.5")
