"""Small writers for files that no library would make, and what the fuzzers share."""

import json
import os
import struct
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import stoker

WRITTEN = Path(__file__).parent / "written"


@cache
def _crc_of_byte(crc):
    for _ in range(8):
        crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc


def checksum(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = crc >> 8 ^ _crc_of_byte((crc ^ byte) & 0xFF)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def framed(*payloads):
    heads = (struct.pack("<Q", len(payload)) for payload in payloads)
    return b"".join(h + checksum(h) + p + checksum(p) for h, p in zip(heads, payloads, strict=True))


def payloads_in(data):
    while data:
        size = int.from_bytes(data[:8], "little")
        yield data[12 : 12 + size]
        data = data[16 + size :]


def varint(number):
    number, out = int(number) % 2**64, b""
    while number > 127:
        number, out = number >> 7, out + bytes([number & 127 | 128])
    return out + bytes([number])


def member(number, content):
    return bytes([number << 3 | 2]) + varint(len(content)) + content


def feature(value, packed=True):
    """None gives a feature without a kind."""
    if value is None:
        return b""
    if isinstance(value, bytes | list):
        return member(
            1, b"".join(member(1, v) for v in ([value] if type(value) is bytes else value))
        )
    values = np.ravel(value)
    is_float = values.dtype.kind == "f"
    each = [struct.pack("<f", v) if is_float else varint(v) for v in values]
    tag = b"\x0d" if is_float else b"\x08"
    runs = member(1, b"".join(each)) if packed else b"".join(tag + own for own in each)
    return member(3 - is_float, runs)


def entry(name, message):
    return member(1, member(1, name.encode()) + member(2, message))


def example(row, packed=True):
    return member(1, b"".join(entry(name, feature(value, packed)) for name, value in row.items()))


def tfrecord(path, rows):
    path.write_bytes(framed(*map(example, rows)))
    return path


def mds_shard(path, encodings, rows, sizes=None):
    """Each row has the stored bytes of each column."""
    sizes = sizes or [None] * len(encodings)
    settings = {"column_names": list(encodings), "column_encodings": list(encodings.values())}
    settings = json.dumps(settings | {"column_sizes": sizes}).encode()
    records = [
        np.uint32([len(v) for v, size in zip(row, sizes, strict=True) if size is None]).tobytes()
        + b"".join(row)
        for row in rows
    ]
    bounds = np.cumsum([4 * len(rows) + 8 + len(settings), *map(len, records)])
    path.write_bytes(np.uint32([len(rows), *bounds]).tobytes() + settings + b"".join(records))
    return path


def write_with(library, folder):
    """Write the files of written/ anew, with the release of the library that is installed."""
    for needed in [library, "tensorflow_datasets"] if library == "tensorflow" else [library]:
        if find_spec(needed) is None:
            pytest.skip(f"{needed} is not installed")
    command = [sys.executable, "-m", "tests.formats.records.written.make", library, folder]
    subprocess.run(
        command, check=True, capture_output=True, env=os.environ | {"HF_HUB_OFFLINE": "1"}
    )
    return folder


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        at = int(rng.integers(len(data) + 1))
        new = [rng.bytes(1), rng.bytes(1), b"\0", b"\xff", b"\x7f", b"\xff" * 4, b"\x80" * 11][
            rng.integers(7)
        ]
        if (way := rng.random()) < 0.8:
            data[at : at + len(new)] = new[: len(data) - at]
        else:
            data[at : at + int(rng.integers(9))] = new if way < 0.9 else b""
    return bytes(data)


def read_what_can_be(path, **options):
    """Return how many values were read. Any error but Stoker's own fails the test."""
    count = 0
    with suppress(stoker.StokerError):
        data = stoker.open(path, **options)
        with suppress(stoker.DataError):
            return len(list(data)) * len(data.fields)
        for name in data.fields:
            with suppress(stoker.DataError):
                count += len(list(data.select(name)))
    return count


def upload(bucket, folder, prefix):
    for path in folder.rglob("*"):
        if path.is_file():
            bucket.put(f"{prefix}/{path.relative_to(folder)}", path.read_bytes())
