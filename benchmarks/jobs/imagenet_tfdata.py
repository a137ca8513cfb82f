import json
from pathlib import Path

import tensorflow as tf
from harness import serve


def load(path, label):
    data = tf.io.read_file(path)
    corner, size, _ = tf.image.sample_distorted_bounding_box(
        tf.image.extract_jpeg_shape(data),
        tf.zeros([0, 0, 4]),
        min_object_covered=0.08,
        aspect_ratio_range=(3 / 4, 4 / 3),
        area_range=(0.08, 1),
        max_attempts=10,
        use_image_if_no_bounding_boxes=True,
    )
    image = tf.image.decode_and_crop_jpeg(data, tf.concat([corner[:2], size[:2]], 0), channels=3)
    image = tf.image.random_flip_left_right(tf.image.resize(image, (224, 224)))
    # Broadcasting over a last axis of 3 is slow, so the constants are whole rows.
    mean = tf.constant([123.675, 116.28, 103.53] * 224)
    scale = tf.constant([1 / 58.395, 1 / 57.12, 1 / 57.375] * 224)
    return tf.reshape((tf.reshape(image, (224, -1)) - mean) * scale, (224, 224, 3)), label


def start(threads, listing, batch_size):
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
