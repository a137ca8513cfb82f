"""One step, from indices to batches: read, plan, lay out, render. See docs/architecture.md."""
