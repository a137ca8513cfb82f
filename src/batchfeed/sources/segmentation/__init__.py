"""Images with masks in files of their own."""
