"""An encoder for each kind of column. Each is a record of what was learnt from the training rows."""

import math
import zlib
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from smerl.classifiers.data.columns.scaling import spread_of_exceptions, stray_distances
from smerl.classifiers.data.parsing.cells import ABSENT, fold, is_number
from smerl.classifiers.data.privacy import common_codes
from smerl.classifiers.data.table import Table

PIECES = 8
"""A number is cut into this many linear pieces, so that a small network can bend sharply where data are dense."""
ROWS_PER_PIECE = 500
MAX_CUT_COLUMNS = 100
"""A wider table, such as one of pixels, is left uncut."""
MAX_LEVELS = 256
MAX_WORDS = 10_000
HASHES_PER_TERM = 8
"""One in so many of all possible words has the hash of a stored one, so a hash cannot confirm a guess at a word."""
MAX_DOCUMENTS = 50_000
"""A vocabulary is learnt from at most this many texts, since counting the word pairs of more would take gigabytes."""
WORD = r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+"  # Chinese and Japanese have no spaces

FAR = 10.0
_DAY = 86_400
CYCLES = {"day": _DAY, "week": 7 * _DAY, "year": 365.2425 * _DAY}
_TRUTH = {"1": ("true", "t", "yes", "y"), "0": ("false", "f", "no", "n")}
_BOOLEANS = {word: digit for digit, words in _TRUTH.items() for word in (digit, *words)}

Ramp = tuple[int, float, float, float, float]
"""One feature: which of the column's stored values it reads, a gain, a bias, a limit, and its value for NaN."""


def _rows(count: int) -> str:
    return "1 row has" if count == 1 else f"{count:,} rows have"


@dataclass(frozen=True, kw_only=True)
class Number:
    """A robust z-score, linear pieces between quantiles, and a flag for a missing value if training had any."""

    name: str
    centre: float
    scale: float
    knots: list[float]
    gaps: bool
    limit: float = FAR
    """The largest z-score. A column that nearly always has one value gets no room beyond its few exceptions."""

    def __post_init__(self) -> None:
        knots = np.array(self.knots)
        if min(self.scale, self.limit) <= 0 or (np.diff(_squashed(knots, self.centre, self.scale)) <= 0).any():
            raise ValueError(f"the scale of {self.name!r} is not positive, or its knots do not rise")

    @classmethod
    def fit(cls, name: str, values: np.ndarray, pieces: int, exact: bool = False) -> "Number":
        """Fit to a column's values. Unless `exact`, the median and knots are rounded, as each is some row's value."""
        present = np.sort(values[~np.isnan(values)]).clip(-1e150, 1e150)
        edge = math.ceil(0.01 * len(present)) if len(present) >= 20 else 0
        low, centre, high = present[edge], present[len(present) // 2], present[-1 - edge]
        winsorised = present.clip(low, high) if low < high else present
        scale = float(winsorised.std()) or 1.0
        limit = FAR
        if not exact:
            if rare_spread := spread_of_exceptions(winsorised - centre):
                scale = rare_spread
                limit = min(FAR, 2.0 ** math.ceil(math.log2(np.abs(_squashed(present, centre, scale)).max())))
            else:
                scale = 2 ** (round(4 * math.log2(scale)) / 4)
                centre -= math.remainder(centre, 2.0 ** math.floor(math.log2(scale / 4)))
        pieces = min(pieces, len(present) // ROWS_PER_PIECE)
        knots: list[float] = []
        if pieces > 1:
            # No value counts for more than one piece, so a column that is mostly zero still has its tail cut up.
            distinct, counts = np.unique(present, return_counts=True)
            mass = np.cumsum(np.minimum(counts, (len(present) - counts.max()) / pieces + 1))
            cuts = distinct[np.searchsorted(mass, np.linspace(0, 1, pieces + 1) * mass[-1])]
            if not exact:
                cuts = _rounded_knots(cuts, centre, scale)
            knots = cuts[np.unique(_squashed(cuts, centre, scale).round(3), return_index=True)[1]].tolist()
        gaps = len(present) < len(values)
        knots = knots if len(knots) > 2 else []
        return cls(name=name, centre=float(centre), scale=scale, knots=knots, gaps=gaps, limit=limit)

    def ramps(self) -> list[Ramp]:
        ramps: list[Ramp] = [(0, 1.0, 0.0, self.limit, 0.0)]
        for low, high in pairwise(_squashed(np.array(self.knots), self.centre, self.scale).tolist()):
            bias = -(high + low) / (high - low)
            ramps.append((0, 2 / (high - low), bias, 1.0, max(-1.0, min(1.0, bias))))
        return [*ramps, (0, 0.0, 0.0, 0.0, 1.0)] if self.gaps else ramps

    @property
    def width(self) -> int:
        return len(self.ramps())

    def encode(self, table: Table, notes: list[str]) -> list[np.ndarray]:
        return self._stored(table.numbers(self.name), notes)

    def _stored(self, values: np.ndarray, notes: list[str]) -> list[np.ndarray]:
        if not self.gaps and (count := int(np.isnan(values).sum())):
            notes.append(f"{_rows(count)} no {self.name!r}, which no training row lacked; its median stands in.")
        near, far = stray_distances(self.centre, self.scale)
        with np.errstate(over="ignore"):
            distances = np.abs(values - self.centre)
        if count := int((is_stray := (near < distances) & (distances < far)).sum()):
            notes.append(
                f"{_rows(count)} another {self.name!r}, which hardly varied in training; its median stands in."
            )
        return [_squashed(np.where(is_stray, self.centre, values), self.centre, self.scale)]


def _rounded_knots(knots: np.ndarray, centre: float, scale: float) -> np.ndarray:
    """Round knots to a 256th of a deviation, and the two ends, which are extremes, outward to a quarter."""
    squashed = _squashed(knots, centre, scale)
    rounded = np.round(256 * squashed) / 256
    rounded[0], rounded[-1] = np.floor(4 * squashed[0]) / 4, np.ceil(4 * squashed[-1]) / 4
    return centre + 3 * scale * np.sinh(rounded / 3)


def _squashed(values: np.ndarray, centre: float, scale: float) -> np.ndarray:
    """Scale linearly near the centre and logarithmically beyond, so that an outlier does not swamp the rest."""
    with np.errstate(over="ignore"):
        return (3 * np.arcsinh((values - centre) / (3 * scale))).clip(-FAR, FAR)


@dataclass(frozen=True, kw_only=True)
class Date(Number):
    """The trend, and a sine and cosine for each cycle that the training rows go round."""

    cycles: list[str]
    order: str | None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not set(self.cycles) <= set(CYCLES) or self.order not in (None, "day", "month"):
            raise ValueError(f"the cycles or the date order of {self.name!r} are unknown")

    @classmethod
    def of(cls, name: str, seconds: np.ndarray, order: str | None, exact: bool = False) -> "Date":
        present = seconds[~np.isnan(seconds)]
        spanned = (cycle for cycle, period in CYCLES.items() if np.ptp(present) >= period / 2)
        cycles = [cycle for cycle in spanned if np.ptp(present % CYCLES[cycle]) > CYCLES[cycle] / 100]
        return cls(**vars(Number.fit(name, seconds, pieces=0, exact=exact)), cycles=cycles, order=order)

    def ramps(self) -> list[Ramp]:
        return super().ramps() + [(1 + wave, 1.0, 0.0, 1.0, 0.0) for wave in range(2 * len(self.cycles))]

    def encode(self, table: Table, notes: list[str]) -> list[np.ndarray]:
        seconds = table.dates(self.name, self.order)[0]
        angles = [2 * np.pi * (seconds / CYCLES[cycle] % 1) for cycle in self.cycles]
        return self._stored(seconds, notes) + [wave(angle) for angle in angles for wave in (np.sin, np.cos)]


def category_keys(table: Table, name: str) -> tuple[np.ndarray, list[str]]:
    """Return row codes and a key for each code. `Male` and `male` share a key, and the last, "", is for missing."""
    codes, texts = table.spellings(name)
    values = np.full(len(texts) + 1, np.inf)
    if any(map(is_number, texts[:1000])):
        values[codes] = table.numbers(name, strict=False)
    keys = [f"{v + 0:.15g}" if abs(v) < 1e15 else fold(text) for text, v in zip(texts, values.tolist(), strict=False)]
    return codes % (len(keys) + 1), [*("" if key in ABSENT else key for key in keys), ""]


@dataclass(frozen=True, kw_only=True)
class Category:
    """A one-hot encoding. Rare levels share one feature, and "" is the level of a missing value."""

    name: str
    levels: list[str]
    rare: list[str]
    """The rare levels by name, only where the user asked to keep them."""
    boolean: bool
    """Whether `yes`, `true` and `1` are one level."""
    others: bool = False
    """Whether training had rare levels that are not named, so that every unknown level takes their feature."""

    @classmethod
    def fit(cls, name: str, table: Table, subjects: np.ndarray | None = None, keep_rare: bool = False) -> "Category":
        codes, keys = category_keys(table, name)
        boolean = all(key in _BOOLEANS for key in keys if key)
        boolean &= len({_BOOLEANS.get(key) for key in keys if key}) == 2 and not {"f", "n"} <= set(keys)
        keys = [_BOOLEANS.get(key, key) for key in keys] if boolean else keys
        places = {key: place for place, key in enumerate(dict.fromkeys(keys))}
        codes = np.array([places[key] for key in keys])[codes]
        counts = Counter(dict(zip(places, np.bincount(codes, minlength=len(places)).tolist(), strict=True)))
        ranked = sorted(+counts, key=lambda key: (key != "", -counts[key], key))
        if keep_rare or boolean:
            least = 1 if len(ranked) <= 10 else 2 if len(table) < 1000 else 5
            levels = [key for key in ranked if counts[key] >= least or not key][:MAX_LEVELS]
            return cls(name=name, levels=sorted(levels), rare=sorted(set(ranked) - set(levels)), boolean=boolean)
        is_common = common_codes(codes, len(places), subjects)
        levels = [key for key in ranked if is_common[places[key]] or not key][:MAX_LEVELS]
        return cls(name=name, levels=sorted(levels), rare=[], boolean=False, others=len(levels) < len(ranked))

    @property
    def width(self) -> int:
        return len(self.levels) + bool(self.rare or self.others)

    def places(self) -> dict[str, int]:
        """Return the feature index of every known key and of a missing value, or -1 for none."""
        places = dict.fromkeys(self.rare, len(self.levels)) | {level: at for at, level in enumerate(self.levels)}
        return {"": -1} | places | {word: places[digit] for word, digit in _BOOLEANS.items() if self.boolean}

    @property
    def unknown_place(self) -> int:
        """The feature index of a key that training did not have."""
        return len(self.levels) if self.others else self.places()[""]

    def encode(self, table: Table, notes: list[str]) -> np.ndarray:
        """Return each row's feature index, or -1. The note quotes no cell, since notes are saved with results."""
        codes, keys = category_keys(table, self.name)
        places, unknown_place = self.places(), self.unknown_place
        if count := int(np.array([key not in places for key in keys])[codes].sum()):
            fate = "unseen in training; treated as missing"
            if self.others:
                fate = "rare or unseen in training; all such count as one"
            notes.append(f"{_rows(count)} a category of {self.name!r} {fate}.")
        return np.array([places.get(key, unknown_place) for key in keys])[codes]


def _vectoriser(**settings: Any) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import, and most tables have no text

    if "analyzer" not in settings:
        settings |= {"preprocessor": fold, "token_pattern": WORD, "ngram_range": (1, 2)}
    return TfidfVectorizer(sublinear_tf=True, dtype=np.float32, **settings)


def _documents(table: Table, name: str) -> tuple[np.ndarray, list[str]]:
    codes, texts = table.spellings(name)
    return codes % (len(texts) + 1), [*("" if text.lower() in ABSENT else text for text in texts), ""]


@dataclass(frozen=True, kw_only=True)
class Text:
    """TF-IDF of words and word pairs. A rare term is stored only as a short hash."""

    name: str
    words: list[str]
    idf: list[float]
    hashes: list[int] = field(default_factory=list)
    """The hashes of the rare terms. Each is a feature, after those of `words`."""
    hash_range: int = 1
    hash_idf: float = 1.0

    def __post_init__(self) -> None:
        if not len(self.words) == len(set(self.words)) == len(self.idf):
            raise ValueError(f"the words of {self.name!r} repeat, or do not match their weights")
        if self.hash_range < 1 or len(set(self.hashes)) < len(self.hashes):
            raise ValueError(f"the hashes of {self.name!r} repeat, or have no range")

    @classmethod
    def fit(cls, name: str, table: Table, subjects: np.ndarray | None = None, keep_rare: bool = False) -> "Text":
        codes, texts = _documents(table, name)
        rows = np.argsort(codes, kind="stable")[:: math.ceil(len(codes) / MAX_DOCUMENTS)]
        vectoriser = _vectoriser(max_features=MAX_WORDS, min_df=2 if len(rows) > 100 else 1)
        try:
            occurrences = vectoriser.fit_transform([texts[code] for code in codes[rows]]).tocoo()
        except ValueError:  # no word is left
            return cls(name=name, words=[], idf=[])
        words, idf = vectoriser.get_feature_names_out(), vectoriser.idf_
        if keep_rare:
            return cls(name=name, words=words.tolist(), idf=idf.tolist())
        term_subjects = None if subjects is None else subjects[rows][occurrences.row]
        is_common = common_codes(occurrences.col, len(words), term_subjects)
        rare = words[~is_common].tolist()
        hash_range = max(1, HASHES_PER_TERM * len(rare))
        return cls(
            name=name,
            words=words[is_common].tolist(),
            idf=idf[is_common].tolist(),
            hashes=sorted({zlib.crc32(term.encode()) % hash_range for term in rare}),
            hash_range=hash_range,
            hash_idf=round(float(idf[~is_common].mean()), 1) if rare else 1.0,
        )

    @property
    def width(self) -> int:
        return len(self.words) + len(self.hashes)

    def encode(self, table: Table, notes: list[str]) -> Any:
        """Return a sparse matrix of shape (rows, words and hashes)."""
        codes, texts = _documents(table, self.name)
        known = set(self.words)
        terms_of = _vectoriser().build_analyzer()

        def features_of(text: str) -> list[str]:
            return [x if x in known else f"#{zlib.crc32(x.encode()) % self.hash_range}" for x in terms_of(text)]

        vectoriser = _vectoriser(analyzer=features_of, vocabulary=self.words + [f"#{n}" for n in self.hashes])
        vectoriser.idf_ = np.array(self.idf + [self.hash_idf] * len(self.hashes), np.float32)
        matrix = vectoriser.transform(texts)[codes]
        if self.words and (count := int((np.diff(matrix[:, : len(self.words)].indptr) == 0).sum())):
            notes.append(f"{_rows(count)} no word in {self.name!r} that is in the training vocabulary.")
        return matrix
