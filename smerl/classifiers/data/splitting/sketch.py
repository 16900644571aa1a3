"""A sketch of the rows that a model learnt from, by which they are known again in any file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import gammainc

from smerl.classifiers.data.checksums import holds_dates, label_keys, row_keys, scrambled
from smerl.classifiers.data.examples import Examples
from smerl.classifiers.data.splitting.repeats import equal_rows, pairs_by_chance
from smerl.classifiers.data.table import Table

FALSE_MATCH_RATE = 1 / 256
"""The share of other rows that match a stored sketch. One match cannot confirm a guess, though many show a copy."""
SIGNIFICANCE = 1e-3


@dataclass(frozen=True)
class Sketch:
    hashes: np.ndarray
    """The sorted hashes of the distinct rows that new data is unlikely to have too."""
    salt: int
    buckets: int | None
    """The hashes are below this number. With None they are whole, and match no other row."""
    columns: list[str] | None
    """The columns that are hashed, if the rows are a table's."""
    chance: float
    """The share of new rows from the same source that would equal one of these."""
    whole: int | None = None
    """A hash of the whole data set in any order. It shows a copy of one whose rows are all common."""
    dates: Sequence[str] = ()
    """The columns that held dates, which a copy may have as numbers."""

    @classmethod
    def of(
        cls, parts: Sequence[Examples], columns: Sequence[str] | None, held_out: Sequence[Examples] = ()
    ) -> "Sketch | None":
        """Sketch the rows of `parts`, or return None if they differ at each reading. `held_out` has the other rows."""
        names = list(columns or ()) if isinstance(parts[0].inputs, Table) else None
        keyed = [(part, row_keys(part.inputs, names)) for part in (*parts, *held_out)]
        part_keys = [keys for _, keys in keyed if keys is not None]
        if len(part_keys) < len(keyed):
            return None
        whole = sum(_data_set_hash(part, keys) for (part, _), keys in zip(keyed, part_keys, strict=True)) % 2**32
        keys = np.concatenate(part_keys[: len(parts)])
        distinct, counts = np.unique(keys, return_counts=True)
        first = equal_rows(parts[0], part_keys[0], names)
        telling = counts <= max(10, len(keys) / 20)
        repeating = 0.0 if first.copied else counts[telling & (counts > 1)].sum() / len(keys)
        if repeating > 0.1 or counts[~telling].sum() > len(keys) / 2:
            # Few rows are possible, so only those that occur once are telling. Their chance is Good and Turing's.
            telling, chance = counts == 1, 2 * ((counts == 2).sum() + 1) / len(keys)
        else:
            ordinary = parts[0].inputs.take(np.flatnonzero(~first.common))
            pair_rate = pairs_by_chance(ordinary, names) / max(1, len(ordinary) * (len(ordinary) - 1) / 2)
            chance = max(repeating, pair_rate * len(distinct))
        salt = int(scrambled(distinct, 1).sum())  # the runs of one problem share it, and so agree on every row
        raw = parts[0].inputs
        dates = [name for name in names or () if isinstance(raw, Table) and holds_dates(raw, name)]
        return cls(np.sort(scrambled(distinct[telling], salt)), salt % 2**64, None, names, float(chance), whole, dates)

    def blurred(self) -> "Sketch":
        """Return the sketch to store, which other rows match at the `FALSE_MATCH_RATE`."""
        if self.buckets is not None:
            return self
        buckets = max(1, round(len(self.hashes) / FALSE_MATCH_RATE))
        return replace(self, hashes=np.unique(self.hashes % np.uint64(buckets)), buckets=buckets)

    def matches(self, examples: Examples) -> np.ndarray:
        """Return whether each row was sketched. None counts as such if no more match than would by chance."""
        no_matches = np.zeros(len(examples), bool)
        raw = examples.inputs
        if isinstance(raw, Table) != (self.columns is not None):
            return no_matches
        if isinstance(raw, Table) and not all(map(raw.has, self.columns or ())):
            return no_matches
        if (keys := row_keys(raw, self.columns, self.dates)) is None:
            return no_matches
        if _data_set_hash(examples, keys) % 2**32 == self.whole:
            return ~no_matches
        hashes = scrambled(keys, self.salt)
        matched = np.isin(hashes if self.buckets is None else hashes % np.uint64(self.buckets), self.hashes)
        # A shift may bring more coincidences than the training rows had, so twice as many are allowed for.
        expected = 2 * self.chance * len(keys) + (FALSE_MATCH_RATE * len(np.unique(keys)) if self.buckets else 0)
        count = len(np.unique(keys[matched]))
        return matched if count and gammainc(count, expected) < SIGNIFICANCE else no_matches


def _data_set_hash(examples: Examples, keys: np.ndarray) -> int:
    return int(scrambled(keys + label_keys(examples), 2).sum())
