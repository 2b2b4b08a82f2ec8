"""Text in any script as terms: words, pairs of words, and the runs of characters in words.

A term's key is its hash. Model files hold these keys, so the pattern and the formulas must stay as they are.
"""

import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from gbmtune.arrays import Array
from gbmtune.data.terms import KEYS, Terms, sparse_rows

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Where a script puts no spaces between words, each character counts as a word, and pairs of them stand in for words.
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_WORD = rf"{UNSPACED}\p{{M}}*|[\p{{L}}\p{{M}}\p{{N}}'--{UNSPACED}]{{1,40}}|[!?\p{{So}}\p{{Sc}}]"
_MOST_CHARACTERS = 20_000  # of one text
_PHRASE_WORDS, _RUN_CHARACTERS = (1, 2), (2, 3, 4)


def split_words(text: pl.Series) -> pl.Series:
    """A list of lower-case words for each row. Emoji, currency signs, ! and ? are words too."""
    cells = pl.first().fill_null("").str.head(_MOST_CHARACTERS).str.normalize("NFKC").str.to_lowercase()
    return text.to_frame().select(cells.str.replace_all("’", "'", literal=True).str.extract_all(_WORD)).to_series()


def text_terms(text: pl.Series) -> tuple[Terms, Terms]:
    """Words with pairs of neighbours; and runs of characters, which tell that `managers` is like `manager`."""
    lists = split_words(text)
    words, lengths = lists.explode().drop_nulls(), lists.list.len().to_numpy()
    distinct = words.unique().sort()  # so that a row's words are in one order, whatever the other rows hold
    codes, spellings = words.cast(pl.Enum(distinct)).to_physical().to_numpy().astype(np.uint32), distinct.to_list()
    hashes = _hashes(spellings)
    characters = np.frombuffer("".join(f" {word} " for word in spellings).encode("utf-32-le"), np.uint32)
    runs = _ngrams(characters, np.fromiter(map(len, spellings), np.intp) + 2, _RUN_CHARACTERS)
    return Terms(_ngrams(hashes[codes], lengths, _PHRASE_WORDS)), Terms(
        _ngrams(codes, lengths, (1,), len(hashes)), runs
    )


def phrase_keys(phrases: Sequence[tuple[str, ...]]) -> Array:
    """The key of each word, or pair of words."""
    first, last = (_hashes([phrase[end] for phrase in phrases]) for end in (0, -1))
    return np.where([len(phrase) == 1 for phrase in phrases], first, _extended(first, last)) % KEYS


def joined(phrase: tuple[str, ...]) -> str:
    """The words as their script writes them."""
    return ("" if pl.Series(phrase).str.contains(UNSPACED).all() else " ").join(phrase)


def _hashes(words: list[str]) -> Array:
    return np.fromiter((zlib.crc32(word.encode()) for word in words), np.uint32, len(words))


def _extended(hashes: Array, following: Array) -> Array:
    """The hashes of sequences that are one item longer."""
    return (hashes ^ (hashes >> 15)) * np.uint32(0x9E3779B1) + following


def _ngrams(items: Array, lengths: Array, sizes: tuple[int, ...], width: int = KEYS) -> csr_array:
    """For each row of so many items, the root of each n-gram's share of its n-grams. Long and short rows are alike."""
    rows, hashes, cells = np.repeat(np.arange(len(lengths), dtype=np.int64) << 32, lengths), items, []
    for size in range(1, max(sizes) + 1):
        hashes = _extended(hashes[:-1], items[size - 1 :]) if size > 1 else hashes
        if size in sizes:
            first, last = rows[: len(hashes)], rows[size - 1 :]
            cells.append((first | hashes % KEYS)[first == last])
    (ordered := np.concatenate(cells)).sort()
    del rows, first, last, cells
    is_new = np.ones(len(ordered) + 1, bool)
    is_new[1:-1] = ordered[1:] != ordered[:-1]
    bounds = np.flatnonzero(is_new)
    starts = bounds.searchsorted(ordered.searchsorted(np.arange(len(lengths) + 1) << 32))
    totals = np.repeat(np.diff(bounds[starts]).astype(np.float32), np.diff(starts))
    return sparse_rows(np.sqrt(np.diff(bounds).astype(np.float32) / totals), ordered[bounds[:-1]], starts, width)
