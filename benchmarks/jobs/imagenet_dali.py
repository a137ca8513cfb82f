import json
from pathlib import Path

from harness import serve
from nvidia import dali
from nvidia.dali import fn


@dali.pipeline_def
def photos(paths, labels, job):
    files, classes = fn.readers.file(files=paths, labels=labels, shuffle_after_epoch=True)
    if job == "train":
        crops = fn.decoders.image_random_crop(
            files,
            random_area=(0.08, 1),
            random_aspect_ratio=(3 / 4, 4 / 3),
            adjust_orientation=False,
        )
        resized, mirror = fn.resize(crops, size=(224, 224)), fn.random.coin_flip()
    else:
        resized, mirror = (
            fn.resize(fn.decoders.image(files, adjust_orientation=False), resize_shorter=256),
            0,
        )
    images = fn.crop_mirror_normalize(
        resized,
        crop=(224, 224),
        mirror=mirror,
        mean=(123.675, 116.28, 103.53),
        std=(58.395, 57.12, 57.375),
    )
    return images, classes


def start(threads, listing, job, batch_size):
    paths, labels = map(list, zip(*json.loads(Path(listing).read_text()), strict=True))
    pipeline = photos(
        paths, labels, job, batch_size=batch_size, num_threads=threads, device_id=None
    )
    pipeline.build()
    while True:
        yield len(pipeline.run()[0])


if __name__ == "__main__":
    serve(start, dali.__version__)
