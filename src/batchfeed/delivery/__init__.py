"""Handing batches to a framework."""
