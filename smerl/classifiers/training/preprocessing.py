"""Preprocessing of the user's rows into a model's inputs. It is fitted on the training rows, and saved with the run."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from smerl.classifiers.config import TrainConfig
from smerl.classifiers.data.columns.encoders import Number
from smerl.classifiers.data.examples import Arrays, DatasetItems, Prepared, Raw
from smerl.classifiers.data.features import TableFeatures, text_columns
from smerl.classifiers.data.images.files import ImageFiles
from smerl.classifiers.data.images.pixel_scale import MOST_FITTED, PixelScale, extremes_of, levels_of
from smerl.classifiers.data.inputs import MEMORY_LIMIT, InMemory, Inputs, Joined, Streamed, batches
from smerl.classifiers.data.parsing.cells import Magnitudes
from smerl.classifiers.data.spec import DataSpec
from smerl.classifiers.data.table import Table
from smerl.classifiers.training.models.feature_cache import cached_features
from smerl.classifiers.training.models.pretrained import (
    Tuned,
    arithmetic,
    folder_stamp,
    image_features,
    load_encoder,
    resizing,
    text_features,
)
from smerl.classifiers.training.models.standardise import Standardise
from smerl.cores import allowed_cores
from smerl.errors import InputError

CPU = torch.device("cpu")
MAX_NATIVE_SIDE = 64


@dataclass
class Preparation:
    """How a run turns a table, arrays or image files into tensors."""

    config: TrainConfig
    table: TableFeatures | None = None
    texts: list[str] = field(default_factory=list)
    """The columns that an encoder reads."""
    shape: list[int] = field(default_factory=list)
    """The shape of one array or image, channels first."""
    divisor: float = 1.0
    source: str | None = None
    """The encoder's name or folder. Its revision and checksum are kept too, so that it cannot change under the run."""
    revision: str | None = None
    checksum: int | None = None
    encoded: int = 0
    """How many of the inputs' leading columns are the encoder's: its features if frozen, or else its tokens."""
    scale: PixelScale | None = None
    """How images become pixels from 0 to 255. Runs of 0.3.0 have none."""
    processor: list[float] | None = None
    """The fingerprint of the image encoder's processor. Runs of 0.3.0 have none, and do not use the processor."""
    cropped: bool = False
    """Whether the processor resizes and crops images as they are read. Otherwise that happens inside the model."""
    magnitudes: dict[str, list[Any]] = field(default_factory=dict)
    """The `Magnitudes` of each column of numbers."""

    @classmethod
    def fit(cls, raw: Raw, spec: DataSpec, config: TrainConfig, subjects: np.ndarray | None = None) -> "Preparation":
        """Fit to the training inputs `raw`. `subjects` are the codes of the rows' subjects, if the data has them."""
        self = cls(config)
        if config.encoder:
            self.source = str(Path(config.encoder).resolve()) if Path(config.encoder).is_dir() else config.encoder
        if isinstance(raw, Table):
            self._fit_table(raw, spec, subjects)
        elif isinstance(raw, Arrays):
            self._fit_arrays(raw, spec)
        else:
            assert isinstance(raw, ImageFiles)
            self._fit_files(raw, spec)
        if self.source:
            loaded = self._loaded()
            self.processor = loaded.processing.fingerprint if self.table is None else None
            blocks = 4 if len(self.texts) == 2 else max(1, len(self.texts))
            tokens = 2 * self.encoder.length(config.max_tokens) if self.texts else 0
            self.encoded = tokens if config.fine_tune else blocks * self.encoder.width
            self.revision, self.checksum = loaded.revision, loaded.checksum
        return self

    def _fit_arrays(self, arrays: Arrays, spec: DataSpec) -> None:
        first = arrays.read([0])
        self.shape = list(_channels_first(first).shape[1:])
        if first.dtype == np.uint8 and len(self.shape) == 3:
            self.divisor, self.scale = 255.0, PixelScale()
        if not self.source:
            return  # the model standardises any units
        if len(self.shape) != 3:
            raise InputError("An encoder reads images or text, and these inputs are vectors.")
        rows = range(0, len(arrays), len(arrays) // MOST_FITTED + 1)
        if self.shape[0] > 3 and any(np.ptp(_channels_first(arrays.read([row]))[:, 3:] + 0.0) for row in rows):
            raise _too_many_bands(self.shape[0])
        if self.scale is None and (levels := levels_of([extremes_of(arrays.read([row])) for row in rows])) != [0, 1]:
            self.divisor, self.scale = 255.0, PixelScale(levels)
        # Files under a nuisance arrive as arrays that the processor has already cropped.
        self.cropped = bool(spec.nuisance) and self.shape == [3, *self._loaded().processing.size]

    def _fit_files(self, files: ImageFiles, spec: DataSpec) -> None:
        self.scale, bands = PixelScale.fit(files.paths.tolist())
        if self.source and bands > 3:
            raise _too_many_bands(bands)
        self.cropped = bool(self.source) and not spec.image_size and bands == 3
        if spec.image_size:
            size: Sequence[int] = (spec.image_size,) * 2
        else:
            size = self._loaded().processing.size if self.source else _shrunk(files)
        self.shape, self.divisor = [bands, *size], 255.0

    def _fit_table(self, table: Table, spec: DataSpec, subjects: np.ndarray | None) -> None:
        if self.source:
            self.texts = list(map(table.find, spec.text)) or sorted(text_columns(table))
            if not self.texts:
                raise InputError("The encoder has nothing to read. Name a column with --text or --image.")
            if self.config.fine_tune and len(self.texts) > 2:
                raise InputError("A fine-tuned encoder reads one text or a pair. Choose with --text.")
        self.table = TableFeatures.fit(
            table.without(self.texts),
            categorical=spec.categorical,
            numeric=spec.numeric,
            text=() if self.source else spec.text,
            subjects=subjects,
            keep_rare=self.config.keep_rare_values,
        )
        if not self.columns:
            raise InputError(" ".join(["No column is left to learn from.", *self.table.notes]))
        numbers = [column.name for column in self.table.encoders if type(column) is Number]
        self.magnitudes = {name: list(Magnitudes.of(table.numbers(name))) for name in numbers}

    def _expected(self) -> dict[str, Magnitudes]:
        """Runs of 0.3.0 saved no magnitudes, but their columns' scales bound them."""
        numbers = [column for column in (self.table.encoders if self.table else ()) if type(column) is Number]
        bounds = {column.name: [0.0, abs(column.centre) + 10 * column.scale, False] for column in numbers}
        return {name: Magnitudes(*values) for name, values in (bounds | self.magnitudes).items()}

    def _loaded(self) -> Any:
        assert self.source is not None
        encoder = load_encoder(self.source, self.table is None, self.revision)
        if encoder.stamp != folder_stamp(self.source):
            load_encoder.cache_clear()
            encoder = load_encoder(self.source, self.table is None, self.revision)
        if self.checksum not in (None, encoder.checksum):
            raise InputError(f"The encoder {self.source} has changed since the run was trained.")
        if self.processor is not None:
            now = encoder.processing.fingerprint
            if len(now) != len(self.processor) or not np.allclose(now, self.processor, atol=0.02 * np.ptp(now)):
                raise InputError(f"The image processor of {self.source} has changed since the run was trained.")
        return encoder

    @property
    def encoder(self) -> Any:
        """The pretrained module that turns tokens, or what `pixels` gives, into features."""
        if self.table is not None or self.cropped:
            return self._loaded()
        return resizing(self._loaded(), None if self.processor is None else (self.shape[1], self.shape[2]))

    @property
    def levels(self) -> tuple[float, float]:
        """The values of the training arrays or images that `pixels` gives as 0 and 1."""
        black, white = (self.scale and self.scale.levels) or (0.0, self.divisor)
        return black, white

    @property
    def takes_bytes(self) -> bool:
        """Whether the run was trained on 8-bit images."""
        return self.divisor == 255 and not (self.scale and self.scale.levels)

    @property
    def frozen(self) -> bool:
        return bool(self.source) and not self.config.fine_tune

    @property
    def columns(self) -> list[str]:
        return self.texts + (self.table.columns if self.table else [])

    def stem(self, sample: Tensor | None = None) -> tuple[nn.Module, Sequence[int]]:
        """Build the layer before the trunk, standardised on `sample`, and return it with the shape of its output."""
        table_width = self.table.width if self.table else 0
        if self.config.fine_tune:
            encoder = copy.deepcopy(self.encoder).requires_grad_().train()
            return Tuned(encoder, self.encoded or None), [encoder.width + table_width]
        if self.frozen:
            return Standardise([self.encoded + table_width], sample, self.encoded), [self.encoded + table_width]
        if self.table:
            return Standardise([table_width], sample, 0), [table_width]
        return Standardise(self.shape, None if self.config.raw_inputs else sample), self.shape

    def transform(
        self, raw: Raw, device: torch.device = CPU, notes: list[str] | None = None, reused: bool = False
    ) -> Inputs:
        """Turn `raw` into the model's inputs on `device`, and append any remarks on it to `notes`.

        If the rows will be `reused`, files that will be streamed are checked first.
        """
        if self.table is None:
            inputs = InMemory(self._image_features(raw, device)) if self.frozen else self.pixels(raw, check=reused)
            return inputs.to(device)
        if isinstance(raw, Prepared):
            return raw.inputs.to(device)
        if not isinstance(raw, Table):
            raise InputError(f"The run was trained on a table, and needs the columns {', '.join(self.columns)}.")
        raw.expect(self._expected())
        parts: list[Inputs] = []
        if self.texts:
            texts = [_texts(raw, name) for name in self.texts]
            if self.frozen:
                parts.append(InMemory(self._text_features(texts, device)))
            else:
                parts.append(InMemory(self.encoder.tokens(texts, self.encoder.length(self.config.max_tokens))))
        if self.table.width:
            parts.append(features := self.table.transform(raw))
            if notes is not None:
                notes += features.notes
                for name, kind in self.table.kinds.items():
                    if kind == "category" and len(raw) > 1 and (raw.spellings(raw.find(name))[0] < 0).all():
                        notes.append(f"Column {name!r} is empty.")
        return (parts[0] if len(parts) == 1 else Joined(parts)).to(device)

    def _cached(
        self, contents: Iterable[bytes], compute: Callable[[np.ndarray], Tensor], device: torch.device
    ) -> Tensor:
        """Look features up without loading the encoder. One that has changed finds none, and is then refused."""
        assert self.source is not None
        encoder = self.source, self.revision, self.checksum, self.processor, folder_stamp(self.source)
        reading = self.shape, self.divisor, self.scale, self.cropped, self.config.max_tokens
        return cached_features(repr((encoder, reading, arithmetic(device))), contents, compute)

    def _image_features(self, raw: Raw, device: torch.device) -> Tensor:
        def compute(rows: np.ndarray) -> Tensor:
            return image_features(self.encoder, self.pixels(raw.take(rows)), device)

        if isinstance(raw, Prepared):  # such as corrupted images, which would crowd the others out
            return image_features(self.encoder, raw.inputs, device)
        if isinstance(raw, ImageFiles):
            return self._cached(map(_content_of, raw.paths), compute, device)
        return self._cached(
            (x.numpy().tobytes() for batch in batches(self.pixels(raw)) for x in batch), compute, device
        )

    def _text_features(self, columns: list[list[str]], device: torch.device) -> Tensor:
        """Embed each column of texts. A pair u, v also gives |u - v| and u · v."""
        texts = [text for column in columns for text in column]

        def compute(rows: np.ndarray) -> Tensor:
            return text_features(self.encoder, [texts[row] for row in rows], self.config.max_tokens, device)

        features = list(self._cached((repr(text).encode() for text in texts), compute, device).chunk(len(columns)))
        if len(features) == 2:
            features += [(features[0] - features[1]).abs(), features[0] * features[1]]
        return torch.cat(features, 1)

    def pixels(self, raw: Raw, check: bool = False) -> Inputs:
        """Read arrays or images, without any encoder. With `check`, streamed files are all read once now."""
        if isinstance(raw, Prepared):
            return raw.inputs
        if isinstance(raw, Table):
            raise InputError(f"The run was trained on arrays or images of shape {tuple(self.shape)}, not on a table.")
        if isinstance(raw, ImageFiles) and not (self.divisor == 255 and (self.scale or self.shape[0] in (1, 3))):
            raise InputError(f"The run was trained on arrays of shape {tuple(self.shape)}, not on image files.")

        def read(rows: Sequence[int]) -> Tensor:
            if isinstance(raw, ImageFiles):
                processor = self._loaded().processing.resized if self.cropped else None
                threads = max(torch.get_num_threads(), allowed_cores())
                return torch.from_numpy(raw.read(rows, self.shape, threads, self.scale, processor))
            array = self._in_training_units(self._in_training_layout(raw.read(rows)))
            if array.dtype != np.uint8 and not np.isfinite(array := array.astype(np.float32)).all():
                row = raw.rows[rows[int(np.isfinite(array).reshape(len(array), -1).all(1).argmin())]]
                raise InputError(f"Row {row} of the inputs is NaN or infinite. For missing values, pass a table.")
            return torch.from_numpy(np.ascontiguousarray(array))

        size = len(raw) * math.prod(self.shape) * (1 if self.takes_bytes else 4)
        if size <= MEMORY_LIMIT and not isinstance(raw, DatasetItems):
            return InMemory(read(range(len(raw))), self.divisor)
        streamed = Streamed(read, len(raw), self.divisor)
        for _ in batches(streamed) if check and not isinstance(raw, DatasetItems) else ():
            pass  # a corrupt file is refused now, not hours into training
        return streamed

    def _in_training_layout(self, array: np.ndarray) -> np.ndarray:
        """Channels may be first or last, whichever they were in training."""
        layouts = [array[:, None] if array.ndim == 3 else array]
        if array.ndim == 4:
            layouts.append(array.transpose(0, 3, 1, 2))
        for layout in layouts:
            if list(layout.shape[1:]) == self.shape:
                return layout
        raise InputError(f"The run takes inputs of shape {tuple(self.shape)}, not {_channels_first(array).shape[1:]}.")

    def _in_training_units(self, array: np.ndarray) -> np.ndarray:
        if array.ndim != 4 or (array.dtype == np.uint8) == (self.divisor == 255) == self.takes_bytes:
            return array
        if self.takes_bytes and array.dtype == bool:
            return 255 * array.astype(np.uint8)
        if self.takes_bytes and array.dtype.kind in "iu" and array.min() >= 0 and array.max() <= 255:
            return array
        if self.scale and self.scale.levels:
            return self.scale.scaled(array)
        wanted = "bytes from 0 to 255" if self.takes_bytes else "floats in the units of training"
        raise InputError(f"The run takes images as {wanted}, and these are {array.dtype}.")

    def to_json(self) -> dict[str, Any]:
        content = {name: value for name, value in vars(self).items() if name != "config"}
        return content | {"table": self.table and self.table.to_json(), "scale": self.scale and asdict(self.scale)}

    @classmethod
    def from_json(cls, content: dict[str, Any], config: TrainConfig) -> "Preparation":
        table, scale = content.pop("table"), content.pop("scale", None)
        return cls(config, table and TableFeatures.from_json(table), scale=scale and PixelScale(**scale), **content)


def _channels_first(array: np.ndarray) -> np.ndarray:
    """Put the channels first. They are the end of size 1 or 3, or the end that leaves a square, or the shorter."""
    if array.ndim != 4:
        return array[:, None] if array.ndim == 3 else array
    first, middle, last = array.shape[1:]
    if (first in (1, 3)) != (last in (1, 3)):
        are_last = last in (1, 3)
    else:
        are_last = middle != last and (middle == first or last < first)
    return array.transpose(0, 3, 1, 2) if are_last else array


def _too_many_bands(count: int) -> InputError:
    return InputError(f"An encoder reads 3 bands, and these images have {count}. Keep three, or do without --encoder.")


def _shrunk(files: ImageFiles) -> tuple[int, ...]:
    size = files.usual_size()
    return tuple(max(1, round(side * min(1, MAX_NATIVE_SIDE / max(size)))) for side in size)


def _content_of(path: str) -> bytes:
    """Return what decides an image's pixels, without decoding it."""
    try:
        return repr(Path(path).suffix).encode() + Path(path).read_bytes()
    except OSError:
        return b""  # no cache has it, and decoding names the cause


def _texts(table: Table, name: str) -> list[str]:
    codes, values = table.spellings(table.find(name))
    return [values[code] if code >= 0 else "" for code in codes]
