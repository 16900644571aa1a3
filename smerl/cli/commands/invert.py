"""`smerl invert`"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import tyro

from smerl.cli.arguments import DataOptions, Flag, Modules, RunPath, api_keywords
from smerl.cli.parsing import parse


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """Invert images in a frozen generator (GAN inversion), to restore them, edit them, or sample more like them."""

    run: RunPath
    """Use the generator of this style-gan run."""
    data: str
    """Invert this image, folder or table of images, or array of bytes."""
    out: Path
    """Write the images, sheet.png and psnr.csv to this folder."""
    way: str | None = None
    """Invert by sphinx, styles or styles-and-noise. The default is sphinx, or styles with --mask, --compress or
    --samples."""
    steps: int = 300
    """Optimise each image for this many Adam steps."""
    mask: Annotated[float | str | None, tyro.conf.arg(metavar="SHARE | IMAGE")] = None
    """Inpaint: hide this share of the pixels at random, or the pixels that are black in this image."""
    compress: Annotated[float | None, tyro.conf.arg(metavar="SHARE")] = None
    """Use compressed sensing: see only random projections of each image, this share as many as it has values."""
    edit: str | None = None
    """Edit each image along a learned direction in style space: rotate, translate, zoom or brightness."""
    samples: int | None = None
    """Sample this many new images like the inputs, with AdvIN."""
    seed: int = 0
    """Seed the search, the masks and the samples."""
    device: str = "auto"
    """Run on cpu, cuda or cuda:N. With auto, a GPU is used if there is one."""
    overwrite: Flag = False
    """Replace another inversion in that folder."""
    allow: Modules = field(default_factory=list)
    """Let the run import this module of yours, which executes its code. The flag can be repeated."""
    reading: DataOptions = field(default_factory=DataOptions)


def run(argv: Sequence[str]) -> None:
    arguments = parse("invert", Arguments, argv)

    from smerl.api.inverting import invert

    result, out = invert(**api_keywords(vars(arguments))), arguments.out
    print(f"Mean PSNR of {len(result.psnr):,} images: {result.psnr.mean():.1f} dB. Look at {out / 'sheet.png'}.")
    if result.samples is not None:
        print(f"Wrote {len(result.samples):,} new images to {out / 'samples'}.")
