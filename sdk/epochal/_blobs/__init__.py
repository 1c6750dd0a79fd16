"""Files as lists of content-addressed blobs: hashing them, and moving them to and from the store."""

from epochal._blobs.contents import Content, FileRange, batches, describe, digest
from epochal._blobs.fetching import expect, fetch, list_files
from epochal._blobs.sending import declare, send, upload

__all__ = [
    "PARALLEL",
    "Content",
    "FileRange",
    "batches",
    "declare",
    "describe",
    "digest",
    "expect",
    "fetch",
    "list_files",
    "send",
    "upload",
]

PARALLEL = 4
