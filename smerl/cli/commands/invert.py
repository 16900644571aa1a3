"""`smerl invert`"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import tyro

from smerl.cli.arguments import DataOptions, Flag, parse


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """Remake images with a frozen generator: to restore them, to edit them, or to make more like them."""

    run: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="RUN")]
    """A run of style-gan."""
    data: str
    """An image, a folder or a table of them, or an array of bytes."""
    out: Path
    """The folder for the images, sheet.png and psnr.csv."""
    way: str | None = None
    """sphinx, the default; styles, the default with --mask, --compress or --samples; or styles-and-noise."""
    steps: int = 300
    """Of Adam, for each image."""
    mask: Annotated[float | str | None, tyro.conf.arg(metavar="SHARE | IMAGE")] = None
    """The share of pixels to hide at random, or an image that is black where pixels are unknown."""
    compress: Annotated[float | None, tyro.conf.arg(metavar="SHARE")] = None
    """See only random projections of each image, this share as many as it has values."""
    edit: str | None = None
    """Walk each image along a direction of the styles: rotate, translate, zoom or brightness."""
    samples: int | None = None
    """Make so many new images like these, by AdvIN."""
    seed: int = 0
    """Fixes all that is random."""
    device: str = "auto"
    """auto takes a GPU if there is one; or cpu, cuda, cuda:N."""
    overwrite: Flag = False
    """Replace another inversion in that folder."""
    reading: DataOptions = field(default_factory=DataOptions)


def run(argv: Sequence[str]) -> None:
    given = parse("invert", Arguments, argv)

    from smerl.api.inverting import invert

    options = {name: value for name, value in vars(given).items() if name != "reading"}
    found = invert(data_options=given.reading.given(), **options)
    print(f"Mean PSNR of {len(found.psnr):,} images: {found.psnr.mean():.1f} dB. Look at {given.out / 'sheet.png'}.")
    if found.samples is not None:
        print(f"Wrote {len(found.samples):,} new images to {given.out / 'samples'}.")
