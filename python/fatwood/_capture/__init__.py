"""Turns an nn.Module into a graph. Only tracer.py uses torch's tracing API."""
