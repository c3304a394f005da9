"""A project written against version 0.1.0. It uses all that the manual of that version describes.

It stands for users' code, so a later version must run it as it is.
"""
