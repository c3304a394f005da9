"""Proxy lists: their formats, and the files, URLs and callables that they come from."""
