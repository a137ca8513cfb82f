"""One step, from indices to batches: read, draw, lay out, render."""
