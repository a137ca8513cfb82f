"""Generated detection data sets."""

import functools
import json

from PIL import Image

from support.images import encode, scenery


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if not isinstance(content, (str, bytes)):
        content = json.dumps(content)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def picture(path, height=48, width=64, orientation=None):
    return write(path, _photo(height, width, orientation))


@functools.cache
def _photo(height, width, orientation):
    options = {}
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    return encode(scenery(height, width), **options)


def voc_xml(*objects, height=48, width=64, filename=""):
    """Objects are (name, xmin, ymin, xmax, ymax). The first is on line 4, and each takes one."""
    lines = [
        "<annotation>",
        f"<filename>{filename}</filename>",
        f"<size><width>{width}</width><height>{height}</height></size>",
    ]
    for name, *box in objects:
        tags = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
        corners = "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags)
        lines.append(f"<object><name>{name}</name><bndbox>{corners}</bndbox></object>")
    return "\n".join([*lines, "</annotation>\n"])


def voc_tree(root, annotations, **lists):
    """`annotations` maps each id to its XML, and `lists` each split to its text."""
    for name, xml in annotations.items():
        write(root / "Annotations" / f"{name}.xml", xml)
        picture(root / "JPEGImages" / f"{name}.jpg")
    for split, text in lists.items():
        write(root / "ImageSets" / "Main" / f"{split}.txt", text)
    return root


def coco_content(*annotations, images=1, height=48, width=64):
    """Images have the ids 10, 20, ...; categories are 7 (cat), 3 (ant) and 90 (dog)."""
    return {
        "images": [
            {"id": 10 * i, "file_name": f"{i}.jpg", "height": height, "width": width}
            for i in range(1, images + 1)
        ],
        "annotations": [
            {"id": i, "image_id": 10, "category_id": 7, "bbox": [0, 0, 2, 2], **annotation}
            for i, annotation in enumerate(annotations, 1)
        ],
        "categories": [{"id": i, "name": n} for i, n in ((7, "cat"), (3, "ant"), (90, "dog"))],
    }


def coco_set(root, content):
    """The arguments of `COCO`."""
    for image in content["images"]:
        picture(root / "images" / image["file_name"], int(image["height"]), int(image["width"]))
    return write(root / "labels.json", content), root / "images"


def names(source):
    """The file name of each sample."""
    return [source.key(i).rpartition("/")[2] for i in range(len(source))]
