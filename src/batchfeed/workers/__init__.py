"""Who runs the steps. The choice never changes a byte."""
