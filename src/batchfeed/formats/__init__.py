"""From bytes to values, for each file format. Nothing here knows of samples or loaders."""
