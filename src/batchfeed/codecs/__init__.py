"""From the bytes of an image file to pixels. A file's content chooses its decoder."""
