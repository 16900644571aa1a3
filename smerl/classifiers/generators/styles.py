"""Pictures of a translator's styles, and of those that flip a classifier's prediction."""

import numpy as np
import torch
from torch import Tensor, nn

from smerl.classifiers.candidates import Classifiers
from smerl.classifiers.data.examples import WorldData
from smerl.classifiers.data.inputs import InMemory, Inputs
from smerl.classifiers.evaluation.inspection import thumbnails
from smerl.classifiers.evaluation.trial import by_size, divergence
from smerl.classifiers.generators.translator import Translator
from smerl.classifiers.method import balanced, outputs
from smerl.classifiers.shifts.space import InputSpace
from smerl.harness.panels import Panel, SheetPanel

ROWS, SHOWN, RANDOM_STYLES = 128, 4, 6
SWEEP = (-2, -1, 0, 1, 2)


@torch.no_grad()
def style_panels(
    model: nn.Module, translator: Translator, inputs: Inputs, y: Tensor, names: list[str], head: int = 0
) -> list[Panel]:
    """Picture how the predictions of `head` change with the style, on a class-balanced draw from torch's generator."""
    x = inputs[torch.multinomial(balanced(y + 1), min(ROWS, len(y)))].to(translator.device)

    def predicted(images: Tensor) -> Tensor:
        return outputs(model, InMemory(images.flatten(0, 1)))[head].argmax(-1).view(images.shape[:2])

    def sheet(title: str, images: Tensor, columns: list[str], rows: list[str]) -> Panel:
        guesses = predicted(images)
        return SheetPanel(
            title=title, images=list(map(thumbnails, images)), columns=["image", *columns], rows=rows,
            captions=[[names[n] for n in row] for row in guesses.tolist()], marked=(guesses != guesses[:, :1]).tolist(),
        )  # fmt: skip

    rates, examples = [], []
    for direction in torch.eye(translator.config.style_size, device=x.device):
        images = torch.stack([x, *(translator.translate(x, step * direction.expand(len(x), -1)) for step in SWEEP)], 1)
        guesses = predicted(images)
        flips = (guesses[:, 1:] != guesses[:, [1 + SWEEP.index(0)]]).any(1)
        rates.append(float(flips.float().mean()))
        examples.append(images[flips.int().argmax()])
    worst = sorted(range(len(rates)), key=rates.__getitem__, reverse=True)[:SHOWN]
    random = torch.stack([x[:SHOWN], *(translator.translate(x[:SHOWN]) for _ in range(RANDOM_STYLES))], 1)
    return [
        sheet("Validation images in the translator's random styles", random, [], []),
        sheet(
            f"Each number of the style, and the share of {len(x)} predictions that it flips",
            torch.stack([examples[n] for n in worst]), list(map(str, SWEEP)),
            [f"style {n + 1}: {rates[n]:.0%}" for n in worst],
        ),
    ]  # fmt: skip


def under_styles(
    heads: Classifiers, translator: Translator, world: WorldData
) -> tuple[list[Panel], dict[str, np.ndarray]]:
    """Return pictures of the first head on the probe rows, and every head's invariance on the scored rows."""
    heads = heads.adapted_to(world.score.inputs, reused=True)
    space = InputSpace(heads.preparation)
    translator.to(heads.device)
    model = space.through(heads.network)
    probe, score = (part.labels.among(heads.names) for part in (world.probe, world.score))
    probe_inputs = space.read(world.probe.inputs)
    panels = style_panels(model, translator, probe_inputs, torch.tensor(probe.codes), heads.names, heads.heads[0])
    if heads.summary is None:
        return panels, {}

    def changes(x: Tensor) -> Tensor:
        both = (model(view)[list(heads.heads)].softmax(-1).cpu().numpy() for view in (x, translator.translate(x)))
        return torch.from_numpy(divergence(*both))

    values = outputs(model, space.read(world.score.inputs).to(heads.device), changes).numpy()
    return panels, by_size("style_kl", values, score.codes, heads.summary.class_rows)
