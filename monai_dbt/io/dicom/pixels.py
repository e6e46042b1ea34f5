"""Decodes single DICOM frames. The codecs release the interpreter lock, so frames decode in parallel threads."""

import imagecodecs
import numpy as np
from pydicom import uid
from pydicom.encaps import get_frame

from monai_dbt.core.errors import InputError
from monai_dbt.io.dicom import jpeg2000
from monai_dbt.io.dicom.header import Header

_END_OF_IMAGE = b"\xff\xd9"


def stored_type(header: Header) -> np.dtype:
    """The type of a file's pixels. Refuses a file whose pixels are absent, cut short or in a form not supported."""
    dataset, path, syntax = header.dataset, header.path, header.syntax
    if header.pixel_start is None:
        raise InputError(f"{path} has no pixel data: it is cut short, or only its header was exported.")
    bits = dataset.get("BitsAllocated")
    if dataset.get("SamplesPerPixel", 1) != 1 or header.text("PhotometricInterpretation") == "PALETTE COLOR":
        raise InputError(f"{path} is a colour image; only grey levels can be read.")
    if bits not in (8, 16, 32) or not 0 < dataset.get("BitsStored", bits) <= bits:
        raise InputError(f"{path} has {dataset.get('BitsStored')} bits stored in {bits}; 8, 16 or 32 can be read.")
    compressed = (
        *uid.JPEG2000TransferSyntaxes,
        *uid.JPEGLSTransferSyntaxes,
        *uid.JPEGTransferSyntaxes,
        uid.RLELossless,
    )
    if syntax not in (compressed if header.encapsulated else uid.UncompressedTransferSyntaxes):
        raise InputError(f"{path} has pixel data that cannot be decoded as its transfer syntax, {syntax.name}.")
    return np.dtype(f"{'i' if dataset.get('PixelRepresentation') == 1 else 'u'}{bits // 8}")


def require_whole(header: Header) -> None:
    """Refuse a file whose pixel data holds fewer or more frames than its header says, without decoding any."""
    stated, held = header.stated_frames or 1, header.held_frames
    if held < stated:
        raise InputError(
            f"{header.path} is truncated, or its header miscounts: it ends before its {stated} frames do. "
            "Copy or download it again."
        )
    if held > stated:
        raise InputError(
            f"{header.path} holds the pixels of {held} frames, but its header gives "
            f"{header.stated_frames or 'no count'} (NumberOfFrames). Export it again, or correct the header."
        )


def frame_bytes_of(header: Header, frame: int) -> bytes:
    """One compressed frame."""
    with header.path.open("rb") as file:
        file.seek(header.pixel_start or 0)
        return get_frame(file, frame, number_of_frames=header.frames)


def possible_reduction(header: Header, frame: int) -> int:
    """How many times a frame can be halved by decoding less of it."""
    if header.syntax not in uid.JPEG2000TransferSyntaxes or header.dataset.get("PixelRepresentation") == 1:
        return 0
    return jpeg2000.possible_reduction(frame_bytes_of(header, frame))


def decode_frame(header: Header, frame: int, out: np.ndarray, reduce: int = 0) -> None:
    """Fill ``out`` with a frame's stored values, halved ``reduce`` times."""
    size = (header.dataset.Rows, header.dataset.Columns)
    if not header.encapsulated:
        with header.path.open("rb") as file:
            file.seek((header.pixel_start or 0) + frame * out.nbytes)
            if file.readinto(out.data) != out.nbytes:
                raise InputError(f"{header.path} is truncated in frame {frame}. Copy or download it again.")
        if not header.syntax.is_little_endian:
            out.byteswap(inplace=True)
        _keep_stored_bits(header, out)
        return

    stream = frame_bytes_of(header, frame)
    if header.syntax == uid.RLELossless:
        out[:] = np.frombuffer(imagecodecs.dicomrle_decode(stream, out.dtype, out=out.nbytes), out.dtype).reshape(size)
        _keep_stored_bits(header, out)
        return
    if _END_OF_IMAGE not in stream[-16:] and not stream.rstrip(b"\x00\xff").endswith(_END_OF_IMAGE):
        raise InputError(f"{header.path} is truncated in frame {frame}. Copy or download it again.")
    if header.syntax in uid.JPEG2000TransferSyntaxes:
        decoded = jpeg2000.decode(stream, size, reduce)
    else:
        decode = imagecodecs.jpegls_decode if header.syntax in uid.JPEGLSTransferSyntaxes else imagecodecs.jpeg8_decode
        decoded = decode(stream, out=np.empty(size, np.uint8 if _jpeg_precision(stream) <= 8 else np.uint16))
    np.copyto(out, decoded, casting="unsafe")
    if reduce:
        np.minimum(out, 2**header.dataset.BitsStored - 1, out=out)  # the low-pass filter overshoots at edges
    elif decoded.dtype.kind != out.dtype.kind:
        _keep_stored_bits(header, out)


def _keep_stored_bits(header: Header, values: np.ndarray) -> None:
    """Clear the bits above BitsStored, or fill them with the sign."""
    if unused := 8 * values.itemsize - header.dataset.get("BitsStored", 8 * values.itemsize):
        values <<= unused
        values >>= unused


def _jpeg_precision(stream: bytes) -> int:
    """The bits per sample in the frame header of a JPEG or JPEG-LS stream."""
    position = 2
    while stream[position + 1] not in (0xC0, 0xC1, 0xC2, 0xC3, 0xF7):
        position += 1 if stream[position + 1] == 0xFF else 2 + int.from_bytes(stream[position + 2 : position + 4])
    return stream[position + 4]
