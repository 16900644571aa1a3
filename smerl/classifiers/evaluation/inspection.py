"""Saliency and feature importance, which need no labels, for choosing a head by eye; and a head's worst mistakes."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from smerl.classifiers.candidates import Classifiers
from smerl.classifiers.data.examples import Examples, Prepared, Raw
from smerl.classifiers.data.images.files import ImageFiles
from smerl.classifiers.data.inputs import InMemory
from smerl.classifiers.data.table import Table
from smerl.classifiers.method import outputs
from smerl.classifiers.shifts.space import InputSpace
from smerl.harness.panels import ExamplesPanel, ImportancePanel, Panel, SaliencyPanel

ROWS, ROWS_WITH_ENCODER, PICTURES, MOST_FEATURES, MOST_TRIED, SIDE = 256, 24, 6, 12, 200, 48


def inspect(heads: Classifiers, raw: Raw, where: str) -> list[Panel]:
    """What each candidate looks at in rows drawn from `raw`, which `where` names."""
    names = [title or f"head {n}" for n, title in enumerate(heads.titles)] if any(heads.titles) else []
    return [replace(panel, names=names) for panel in _looks(heads, raw, where)]


def _looks(heads: Classifiers, raw: Raw, where: str) -> list[SaliencyPanel | ImportancePanel]:
    preparation, model = heads.preparation, heads.network.eval()
    images = len(preparation.shape) == 3
    slow = preparation.source and (images or not preparation.frozen)
    raw = raw.take(np.random.default_rng(0).permutation(len(raw))[: ROWS_WITH_ENCODER if slow else ROWS])
    title = f"The share of {where} rows whose prediction changes"
    if images:
        whole, x = InputSpace(preparation).through(model), preparation.pixels(raw)[:].to(heads.device)
        changes = _importance(whole, x, _image_changes(x), f"{title} when a part of the image is spoilt")
        return [_saliency(whole, x, heads.names, where), changes]
    if preparation.table is None:
        width = preparation.shape[0] if len(preparation.shape) == 1 else 0
        spans = {f"input {n}": slice(n, n + 1) for n in range(width)}
    else:
        start = preparation.encoded
        spans = {name: slice(start + s.start, start + s.stop) for name, s in preparation.table.slices.items()}
        spans |= {" and ".join(preparation.texts): slice(start)} if start else {}
    if preparation.texts and len(spans) == 1:  # an encoder reads all there is
        return []
    x = preparation.transform(raw, heads.device, reused=True)[:].flatten(1)
    panels: list[SaliencyPanel | ImportancePanel] = []
    if 1 < len(spans) <= MOST_TRIED:
        shuffles = {name: partial(_shuffled, span) for name, span in spans.items()}
        panels.append(_importance(model, x, shuffles, f"{title} when a column is shuffled"))
    if preparation.table and not preparation.config.fine_tune:
        for name, words in preparation.table.words.items():
            if not words:
                continue
            effect = (_gradients(model, x) * x)[..., spans[name]][..., : len(words)].abs().sum(1)
            effect = effect / effect.amax().clamp(min=1e-12)
            panels.append(_strongest(f"The words of {name} that weigh most", words, effect))
    return panels


def _shuffled(span: slice, x: Tensor) -> Tensor:
    x = x.clone()
    x[:, span] = x[:, span].roll(1, 0)  # the rows are in random order
    return x


def _image_changes(x: Tensor) -> dict[str, Callable[[Tensor], Tensor]]:
    def swapped(place: tuple[slice, slice], x: Tensor) -> Tensor:
        x = x.clone()
        x[(..., *place)] = x[(..., *place)].roll(1, 0)
        return x

    def recoloured(x: Tensor) -> Tensor:
        tint = (x.sum((2, 3), keepdim=True) / x.sum((1, 2, 3), keepdim=True)).nan_to_num(0, 0, 0)
        return x.sum(1, keepdim=True) * tint.roll(1, 0)

    everything, (height, width) = slice(None), (side // 2 for side in x.shape[2:])
    halves = {
        "top half": (slice(height), everything),
        "bottom half": (slice(height, None), everything),
        "left half": (everything, slice(width)),
        "right half": (everything, slice(width, None)),
    }
    changes: dict[str, Callable[[Tensor], Tensor]] = {name: partial(swapped, halves[name]) for name in halves}
    if x.shape[1] > 1:  # another image's colour on the same shapes, and the same colour on another's shapes
        changes |= {"colour": recoloured, "shape": lambda x: recoloured(x.roll(-1, 0))}
    return changes


def _importance(
    model: nn.Module, x: Tensor, changes: Mapping[str, Callable[[Tensor], Tensor]], title: str
) -> ImportancePanel:
    def predicted(x: Tensor) -> Tensor:
        return outputs(model, InMemory(x)).argmax(-1)

    before = predicted(x)
    shares = torch.stack([(predicted(change(x)) != before).float().mean(1) for change in changes.values()], 1)
    return _strongest(title, list(changes), shares)


def _strongest(title: str, features: list[str], values: Tensor) -> ImportancePanel:
    shown = values.amax(0).argsort(descending=True, stable=True)[:MOST_FEATURES].tolist()
    rounded = values[:, shown].cpu().double().numpy().round(3).tolist()
    return ImportancePanel(title=title, features=[features[n] for n in shown], values=rounded)


def _gradients(model: nn.Module, x: Tensor) -> Tensor:
    """The gradient of each head's margin for its prediction, of shape (heads, *x.shape)."""
    x = x.detach().requires_grad_()
    best = model(x).topk(2, -1).values
    return torch.stack([torch.autograd.grad((top[:, 0] - top[:, 1]).sum(), x, retain_graph=True)[0] for top in best])


def _shrunk(x: Tensor) -> Tensor:
    longest = max(SIDE, *x.shape[2:])
    return interpolate(x, [max(1, side * SIDE // longest) for side in x.shape[2:]], mode="area")


def thumbnails(x: Tensor) -> list:
    x = _shrunk(x.expand(-1, 3, -1, -1) if x.shape[1] == 1 else torch.cat([x, torch.zeros_like(x)], 1)[:, :3])
    return (255 * (x - x.min()) / (x.max() - x.min()).clamp(min=1e-12)).byte().permute(0, 2, 3, 1).tolist()


def _location(raw: Raw, row: int) -> str:
    if isinstance(raw, Prepared):
        return _location(raw.origin, row)
    if isinstance(raw, Table):
        return Path(raw.where(row)).name
    return Path(raw.paths[row]).name if isinstance(raw, ImageFiles) else f"row {raw.rows[row]}"


def worst_examples(head: Classifiers, examples: Examples, where: str) -> list[Panel]:
    """The mistakes that one head is surest of. They are often wrong labels."""
    probabilities, labels = head.probabilities(examples.inputs, reused=True)[0], examples.labels.among(head.names)
    predicted, known = probabilities.argmax(1), labels.codes < len(head.names)
    belief = np.where(known, probabilities[np.arange(len(labels)), labels.codes * known], 1 - probabilities.max(1))
    wrong = np.flatnonzero(predicted != labels.codes)
    if not len(rows := wrong[belief[wrong].argsort(kind="stable")[:PICTURES]]):
        return []
    images = thumbnails(head.preparation.pixels(examples.inputs.take(rows))[:]) if head.preparation.shape[2:] else []
    captions = [
        [_location(examples.inputs, row), labels.values[labels.codes[row]], head.names[predicted[row]]] for row in rows
    ]
    whose = f" of head {head.heads[0]}" if head.network.size != (1, 1) else ""
    return [ExamplesPanel(title=f"The surest mistakes{whose}: {where}", images=images, captions=captions)]


def _saliency(model: nn.Module, x: Tensor, names: list[str], where: str) -> SaliencyPanel:
    probabilities = outputs(model, InMemory(x)).softmax(-1)
    shown = probabilities.var(0, correction=0).sum(-1).argsort(descending=True, stable=True)[:PICTURES]
    x = x[shown]
    maps = _shrunk(_gradients(model, x).abs().sum(2))  # (heads, images, height, width)
    return SaliencyPanel(
        title=f"Where each head looks in {where} images",
        images=thumbnails(x),
        maps=(255 * maps / maps.amax((2, 3), keepdim=True).clamp(min=1e-12)).byte().tolist(),
        predictions=[[names[n] for n in codes] for codes in probabilities[:, shown].argmax(-1).tolist()],
    )
