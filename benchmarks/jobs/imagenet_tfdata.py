import json
from pathlib import Path

import tensorflow as tf
from harness import serve

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]


def random_window(shape):
    corner, size, _ = tf.image.sample_distorted_bounding_box(
        shape,
        tf.zeros([0, 0, 4]),
        min_object_covered=0.08,
        aspect_ratio_range=(3 / 4, 4 / 3),
        area_range=(0.08, 1),
        max_attempts=10,
        use_image_if_no_bounding_boxes=True,
    )
    return tf.concat([corner[:2], size[:2]], 0)


def central_window(shape):
    side = tf.reduce_min(shape[:2]) * 224 // 256
    return tf.concat([(shape[:2] - side) // 2, [side, side]], 0)


def start(threads, listing, job, batch_size, tuned=False):
    window_of = random_window if job == "train" else central_window

    def cropped(data):
        if not paths[0].endswith((".png", ".webp")):
            window = window_of(tf.image.extract_jpeg_shape(data))
            return tf.image.decode_and_crop_jpeg(data, window, channels=3)
        if paths[0].endswith(".png"):
            image = tf.io.decode_png(data, channels=3)
        else:
            image = tf.io.decode_webp(data, channels=3)[0]
        return tf.image.crop_to_bounding_box(image, *tf.unstack(window_of(tf.shape(image))))

    def load(path, label):
        image = tf.image.resize(cropped(tf.io.read_file(path)), (224, 224))
        if job == "train":
            image = tf.image.random_flip_left_right(image)
        if not tuned:
            return (image - MEAN) / STD, label
        # Broadcasting over a last axis of 3 is slow, so these constants are whole rows.
        rows = (tf.reshape(image, (224, -1)) - MEAN * 224) * ([1 / value for value in STD] * 224)
        return tf.reshape(rows, (224, 224, 3)), label

    paths, labels = zip(*json.loads(Path(listing).read_text()), strict=True)
    options = tf.data.Options()
    options.threading.private_threadpool_size = threads
    options.threading.max_intra_op_parallelism = 1
    options.deterministic = False
    dataset = tf.data.Dataset.from_tensor_slices((list(paths), list(labels)))
    dataset = dataset.shuffle(len(paths)).repeat().map(load, num_parallel_calls=tf.data.AUTOTUNE)
    for images, _ in dataset.batch(batch_size).prefetch(2).with_options(options):
        yield len(images)


if __name__ == "__main__":
    serve(start, tf.__version__)
