"""Threads, processes and Ray actors that run the steps. The choice never changes a byte."""
