"""Reads and writes Fatwood's files from docs/formats.md alone, to make wrong ones."""

import copy
import ctypes
import json
import struct
from pathlib import Path

GRAPH = "fatwood/graph"
PREFIX = b'{"__metadata__":{"checksum":"'


def checksum(data):
    """XXH3 from xxHash's own library."""
    function = ctypes.CDLL(str(Path(__file__).with_name("libxxhash.so"))).XXH3_64bits
    function.restype = ctypes.c_uint64
    return b"%016x" % function(data, ctypes.c_size_t(len(data)))


class Stored:
    """`content` is the JSON of a program's graph, or of a checkpoint's description."""

    def __init__(self, path):
        data = Path(path).read_bytes()
        start = 8 + struct.unpack("<Q", data[:8])[0]
        self.entries = json.loads(data[8:start])
        self.metadata = self.entries.pop("__metadata__")
        self.bytes = {
            name: data[start:][slice(*entry["data_offsets"])]
            for name, entry in self.entries.items()
        }
        self.content = json.loads(self.bytes.get(GRAPH) or self.metadata["description"])

    def write(self, path):
        if GRAPH in self.entries:
            self.bytes[GRAPH] = json.dumps(self.content).encode()
            self.entries[GRAPH]["shape"] = [len(self.bytes[GRAPH])]
        else:
            self.metadata["description"] = json.dumps(self.content)
        body = b""
        for name, entry in self.entries.items():
            entry["data_offsets"] = [len(body), len(body) + len(self.bytes[name])]
            body += self.bytes[name]
        header = json.dumps({"__metadata__": self.metadata, **self.entries}, separators=(",", ":"))
        rest = header.encode()[len(PREFIX) + 16 :] + body
        Path(path).write_bytes(struct.pack("<Q", len(header)) + PREFIX + checksum(rest) + rest)
        return path


def _places(item):
    keys = (
        list(item) if isinstance(item, dict) else range(len(item)) if isinstance(item, list) else []
    )
    for key in keys:
        yield item, key
        yield from _places(item[key])


def mutate(content, rng):
    """Removes or replaces one part of some JSON."""
    places = list(_places(content))
    holder, key = rng.choice(places)
    other, other_key = rng.choice(places)
    strange = [None, True, -1, 0, 1, 2**63 - 1, 0.5, "", "x\n", [], {}, {"value": 0}, ["//", 1, 0]]
    choice = rng.random()
    if choice < 0.2:
        del holder[key]
    else:
        holder[key] = rng.choice(strange) if choice < 0.6 else copy.deepcopy(other[other_key])
