"""What a format's reader is given."""

import codecs
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gbmtune.data.limits import check_memory
from gbmtune.data.read_options import ReadState, how_to_set
from gbmtune.errors import InputError

BLOCK_BYTES = 4 << 20
_SAMPLE_BYTES = 400_000
_FEW_LETTERS, _CLEAR_LEAD = 3, 0.015


class TableFile(NamedTuple):
    path: Path
    stream: io.BufferedReader  # decompressed
    on_disk: bool  # opening `path` gives the same bytes
    whole: bool  # all its rows are to be held at once

    def content(self) -> bytes:
        blocks = []
        while block := self.stream.read(8 * BLOCK_BYTES):
            blocks.append(block)
            check_memory(4 * sum(map(len, blocks)), f"Reading {self.path.name}")
        return b"".join(blocks)


def text_blocks(stream: io.BufferedReader, reading: ReadState) -> Iterator[bytes]:
    """The stream as UTF-8 with plain line ends, in blocks of whole lines."""
    encoding, decoder, rest = reading.options.encoding, None, b""
    while block := stream.read(BLOCK_BYTES) + stream.readline(BLOCK_BYTES):  # whole lines are not copied again
        if decoder is None and (encoding or not block.isascii()):  # until then, every encoding reads alike
            encoding = encoding or _encoding_of(block)
            if not reading.options.encoding and not encoding.startswith("utf"):
                reading.notes.append(f"Read the text as {encoding}. If letters look wrong, pass --encoding NAME.")
            decoder = codecs.getincrementaldecoder(encoding)()
        try:
            block = (
                decoder.decode(block).removeprefix("\ufeff").replace("\n\ufeff", "\n").encode() if decoder else block
            )
        except UnicodeError:
            raise InputError(
                f"The file is not {encoding} text throughout. Name its encoding with {how_to_set('encoding', 'NAME')}."
            ) from None
        block = rest + block
        check_memory(bool(rest) * 40 * len(block), "The file's longest line")
        end = block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1
        block, rest = block[:end], block[end:]
        if block:
            yield _with_plain_line_ends(block)
    if rest:
        yield _with_plain_line_ends(rest + b"\n")


def _encoding_of(block: bytes) -> str:
    import chardet

    # Only the cells that tell encodings apart, since the numbers around them drown the signal. UTF-16 has zero bytes.
    start = len(re.match(rb"[\0-\x7f]*", block)[0])  # type: ignore[index]
    cells = dict.fromkeys(re.split(rb"[\t\n\r,;]", block[max(start - 100, 0) :][:_SAMPLE_BYTES]))
    sample = block if b"\0" in block[:1000] else b" ".join(cell for cell in cells if not cell.isascii())
    found = chardet.detect_all(sample, ignore_threshold=True, prefer_superset=True, compat_names=False)
    best, western = found[0], max((each["confidence"] for each in found if each["encoding"] == "cp1252"), default=0)
    if str(best["encoding"]).startswith("utf") or "\ufffd" in sample.decode("cp1252", "replace"):
        return best["encoding"] or "utf-8"
    # A pound sign or one accented letter fits dozens of code pages, of which Windows' western one is far the commonest.
    is_clear = len(set(sample) - set(range(128))) > _FEW_LETTERS and best["confidence"] > western + _CLEAR_LEAD
    return (is_clear and best["encoding"]) or "cp1252"


def _with_plain_line_ends(block: bytes) -> bytes:
    if b"\r" in block:
        block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return block.replace(b"\0", b"") if b"\0" in block else block
