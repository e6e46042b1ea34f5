"""JPEG 2000 frames, at full size or at a fraction of it.

The codestream holds an image as a small version followed by the detail that doubles it, level by level. imagecodecs
has no option to stop early, so the main header is rewritten to describe the smaller image and the decoder never reaches
the rest. Each level left out saves about three quarters of the work.
"""

import math
import struct

import imagecodecs
import numpy as np

_START = b"\xff\x4f\xff\x51"
_SIZE, _CODING, _QUANTISATION, _COMMENT = 0x51, 0x52, 0x5C, 0x64
_TILE, _TILE_LENGTHS, _PACKET_LENGTHS = 0x90, 0x55, 0x58
_DATA = b"\xff\x93"


def decode(stream: bytes, size: tuple[int, int], reduce: int = 0) -> np.ndarray:
    """Decode a grey frame of ``size`` (rows, columns), halved ``reduce`` times with sizes rounded up."""
    stream = _codestream(stream)
    right, bottom, left, top, *_, components = struct.unpack_from(">8IH", stream, 8)
    if (bottom - top, right - left, components) != (*size, 1):
        raise ValueError(
            f"a frame holds {bottom - top} x {right - left} x {components} values, "
            f"but the header says {size[0]} x {size[1]}"
        )
    if reduce and possible_reduction(stream) >= reduce:
        return imagecodecs.jpeg2k_decode(_without_levels(stream, reduce), numthreads=1)
    return imagecodecs.jpeg2k_decode(stream, numthreads=1)[:: 2**reduce, :: 2**reduce]


def possible_reduction(stream: bytes) -> int:
    """How many levels can be left out: all, if there is one tile and its data is ordered by level; else none."""
    stream = _codestream(stream)
    segments, tile = _main_header(stream)
    if not {_SIZE, _CODING, _QUANTISATION} <= set(segments) <= {_SIZE, _CODING, _QUANTISATION, _COMMENT, _TILE_LENGTHS}:
        return 0
    right, bottom, left, top, tile_width, tile_height = struct.unpack_from(">6I", segments[_SIZE], 2)
    progression, layers, _, levels = struct.unpack_from(">BHBB", segments[_CODING], 1)
    one_tile = left == top == 0 and tile_width >= right and tile_height >= bottom
    by_level = progression in (1, 2) or (progression == 0 and layers == 1)
    position = tile + 12
    while stream[position + 1] == _PACKET_LENGTHS:
        position += 2 + int.from_bytes(stream[position + 2 : position + 4])
    return levels if one_tile and by_level and stream[position : position + 2] == _DATA else 0


def _codestream(stream: bytes) -> bytes:
    """Some writers wrap the codestream in a JP2 file."""
    if (start := stream.find(_START)) < 0:
        raise ValueError("a frame is not JPEG 2000 data")
    return stream[start:]


def _main_header(stream: bytes) -> tuple[dict[int, bytes], int]:
    """The content of each marker segment, and where the first tile begins."""
    segments, position = {}, 2
    while (marker := stream[position + 1]) != _TILE:
        end = position + 2 + int.from_bytes(stream[position + 2 : position + 4])
        segments[marker], position = stream[position + 4 : end], end
    return segments, position


def _without_levels(stream: bytes, count: int) -> bytes:
    segments, tile = _main_header(stream)
    size, coding, steps = (bytearray(segments[marker]) for marker in (_SIZE, _CODING, _QUANTISATION))
    width, height = (math.ceil(side / 2**count) for side in struct.unpack_from(">2I", size, 2))
    struct.pack_into(">6I", size, 2, width, height, 0, 0, width, height)
    coding[5] -= count
    if coding[0] & 1:  # a precinct size for each level
        del coding[-count:]
    bytes_per_band = {0: 1, 1: 0, 2: 2}[steps[0] & 0x1F]
    del steps[len(steps) - 3 * count * bytes_per_band :]
    kept = ((_SIZE, size), (_CODING, coding), (_QUANTISATION, steps))
    header = b"".join(struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content for marker, content in kept)
    return stream[:2] + header + stream[tile:]
