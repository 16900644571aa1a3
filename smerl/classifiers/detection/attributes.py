"""A user's words for what each class looks like, and their directions in an image-text model's space."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from smerl.classifiers.data.labels import Names
from smerl.classifiers.data.parsing.reading import ReadOptions, read_table
from smerl.classifiers.training.models.pretrained import SAFELY, library, load_model, loading
from smerl.errors import InputError, unknown

MOST_ATTRIBUTES = 10_000


class Attributes(NamedTuple):
    texts: list[str]
    owners: list[int]
    """The index of the class that each text describes."""


def read_attributes(path: str | Path, classes: list[str], rename: dict[str, str]) -> Attributes:
    """Read a table with the columns class and attribute. `rename` maps its class names as it did in training."""
    if not Path(path).is_file():
        raise InputError(f"There is no file {path}.")
    table = read_table(Path(path), ReadOptions())
    if len(table) > MOST_ATTRIBUTES:
        raise InputError(f"{path} has {len(table):,} attributes, and the limit is {MOST_ATTRIBUTES:,}.")
    owners = Names(*table.spellings(table.find("class"))).renamed(rename).among(classes)
    codes, texts = table.spellings(table.find("attribute"))
    if (incomplete := (owners.codes < 0) | (codes < 0)).any():
        raise InputError(f"{table.where(int(incomplete.argmax()))}: it needs both a class and an attribute.")
    if strangers := [name for name in owners.present() if name not in classes]:
        raise InputError(f"{path}: {unknown('class', strangers[0], classes)}")
    if undescribed := [name for name in classes if name not in owners.present()]:
        raise InputError(f"{path} has no attribute for the class {undescribed[0]!r}.")
    pairs = sorted({(int(owner), texts[code].strip().lower()) for owner, code in zip(owners.codes, codes, strict=True)})
    return Attributes([text for _, text in pairs], [owner for owner, _ in pairs])


@torch.no_grad()
def embed(texts: list[str], name: str) -> Tensor:
    """Embed `texts` as unit vectors with the model `name`. They are padded to full length, as in SigLIP's training."""
    transformers = library()
    with loading(name):
        model = load_model(name)
        if not hasattr(model, "get_text_features"):
            raise ValueError("it is not an image-text model")
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, **SAFELY)
    length, parts = model.config.text_config.max_position_embeddings, []
    for start in range(0, len(texts), 64):
        tokens = tokenizer(texts[start : start + 64], padding="max_length", truncation=True, max_length=length)
        parts.append(model.eval().get_text_features(input_ids=torch.tensor(tokens["input_ids"])).pooler_output)
    return normalize(torch.cat(parts), dim=1)
