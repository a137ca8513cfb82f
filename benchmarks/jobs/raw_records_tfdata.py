import tensorflow as tf
from harness import serve

FEATURES = {
    "image_raw": tf.io.FixedLenFeature([], tf.string),
    "label": tf.io.FixedLenFeature([], tf.int64),
}


def parse(records):
    features = tf.io.parse_example(records, FEATURES)
    pixels = tf.reshape(tf.io.decode_raw(features["image_raw"], tf.uint8), [-1, 28, 28, 1])
    return tf.cast(pixels, tf.float32) * (2 / 255) - 1, features["label"]


def start(threads, path, compression):
    records = tf.data.TFRecordDataset(path, compression).repeat().shuffle(10_000)
    batches = records.batch(128).map(parse, num_parallel_calls=threads).prefetch(2)
    for images, _ in batches.as_numpy_iterator():
        yield len(images)


if __name__ == "__main__":
    serve(start, tf.__version__)
