"""Images of any depth, transparency, number of bands and layout."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from smerl import InputError
from smerl.classifiers.config import TrainConfig
from smerl.classifiers.data.examples import Arrays
from smerl.classifiers.data.images.files import ImageFiles
from smerl.classifiers.data.spec import DataSpec
from smerl.classifiers.training.preprocessing import Preparation

RAMP = np.linspace(0, 1, 30).reshape(5, 6)
BANDS = np.stack([np.roll(RAMP, shift) for shift in range(5)])
MASK = (255 * (RAMP > 0.5)).astype(np.uint8)


def fitted(raw):
    return Preparation.from_json(Preparation.fit(raw, DataSpec(), TrainConfig()).to_json(), TrainConfig())


def seen(*paths, trained_on=None):
    return fitted(ImageFiles.of(trained_on or paths)).pixels(ImageFiles.of(paths))[:].numpy()


def last(bands, white, dtype):
    return np.ascontiguousarray((bands.transpose(1, 2, 0) * white).round().astype(dtype))


@pytest.mark.parametrize(
    ("name", "samples"),
    [
        ("low.png", (255 * RAMP).round().astype(np.uint16)),
        ("twelve.png", (4095 * RAMP).round().astype(np.uint16)),
        ("full.pgm", (65535 * RAMP).round().astype(np.uint16)),
        ("narrow.tif", (29000 + 290 * RAMP).round().astype(np.uint16)),
        ("signed.tif", (3000 * RAMP - 1000).round().astype(np.int32)),
        ("float.tif", (1e-3 * RAMP).astype(np.float32)),
    ],
)
def test_deep_grey_images_span_black_to_white(name, samples):
    Image.fromarray(samples).save(name)
    assert np.allclose(seen(name), RAMP, atol=3e-3)


def test_colours_and_bands_keep_their_low_bits():
    Path("rgb.png").write_bytes(imagecodecs.png_encode(last(BANDS[:3], 1023, np.uint16)))
    Path("rgb.ppm").write_bytes(b"P6 6 5 65535\n" + last(BANDS[:3], 1023, ">u2").tobytes())
    tifffile.imwrite("rgb.tif", last(BANDS[:3], 1023, np.uint16), compression="lzw")
    tifffile.imwrite("infrared.tif", last(BANDS[:4], 4095, np.uint16))  # the fourth is marked as opacity
    tifffile.imwrite("five.tif", last(BANDS, 255, np.uint8), photometric="minisblack", planarconfig="contig")
    tifffile.imwrite("planes.tif", BANDS, photometric="minisblack", planarconfig="separate")
    first, second = (Image.fromarray((255 * band).round().astype(np.uint8)) for band in BANDS[:2])
    first.save("pages.tif", save_all=True, append_images=[second])
    counts = {
        "rgb.png": 3,
        "rgb.ppm": 3,
        "rgb.tif": 3,
        "infrared.tif": 4,
        "five.tif": 5,
        "planes.tif": 5,
        "pages.tif": 2,
    }
    for name, count in counts.items():
        assert np.allclose(seen(name)[0], BANDS[:count], atol=3e-3), name
    with pytest.raises(InputError, match=r"pages\.tif has 2 bands or pages"):
        seen("five.tif", "planes.tif", "pages.tif")


def test_the_scale_is_that_of_training_whatever_the_image():
    for name, white in {"bright.png": 4095, "dim.png": 200}.items():
        Image.fromarray((white * RAMP).round().astype(np.uint16)).save(name)
    assert np.allclose(seen("dim.png", trained_on=["bright.png"]), RAMP * 200 / 4095, atol=1e-3)
    Image.fromarray(MASK).save("bytes.png")
    with pytest.raises(InputError, match="16 bits a sample, from 0 to 200"):
        seen("dim.png", trained_on=["bytes.png"])
    unfitted = Preparation(TrainConfig(), shape=[3, 5, 6], divisor=255.0)
    assert unfitted.pixels(ImageFiles.of(["bright.png"]))[:].max() == 15 / 255


def test_bits_inks_and_palettes_are_the_colours_that_they_show():
    for name, mode in {"bits.png": "1", "bits.tif": "1", "inks.tif": "CMYK", "palette.tif": "P", "p.gif": "P"}.items():
        Image.fromarray(MASK).convert("RGB").convert(mode).save(name)
        assert np.allclose(seen(name), MASK / 255, atol=0.01), name


@pytest.mark.parametrize("ink", [0, 255])
def test_a_drawing_on_nothing_shows_in_any_ink(ink):
    drawing = Image.fromarray(np.dstack([np.full_like(MASK, ink), MASK]))
    drawing.save("la.png"), drawing.convert("RGBA").save("rgba.tif")
    palette = Image.frombytes("P", (6, 5), (MASK // 255).tobytes())
    palette.putpalette([ink] * 6)
    palette.save("palette.png", transparency=0)
    Image.fromarray(np.where(MASK, 257 * ink, 9).astype(np.uint16)).save("keyed.png", transparency=9)
    Image.fromarray(MASK).save("opaque.png")
    for name in ("la.png", "rgba.tif", "palette.png", "keyed.png"):
        assert np.allclose(seen(name), np.where(MASK, ink, 255 - ink) / 255, atol=0.01), name
    assert np.ptp(seen("la.png", trained_on=["opaque.png"])) == 1


def test_white_and_black_drawings_lie_on_grey():
    for ink in (0, 255):
        Image.fromarray(np.dstack([np.full_like(MASK, ink), MASK])).save(f"{ink}.png")
    assert np.allclose(255 * seen("0.png", "255.png")[:, 0], [np.where(MASK, ink, 128) for ink in (0, 255)])


@pytest.mark.parametrize("shape", [(3, 4, 4), (3, 2, 2), (1, 4, 9), (2, 8, 8), (6, 9, 7), (13, 8, 8), (3, 2, 5)])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, bool])
def test_channels_may_be_first_or_last(shape, dtype):
    first = np.random.default_rng(0).integers(0, 3, (2, *shape)).astype(dtype)
    for trained_on in (first, first.transpose(0, 2, 3, 1)):
        preparation = fitted(Arrays.of(trained_on))
        for given in (first, first.transpose(0, 2, 3, 1)):
            assert np.allclose(preparation.pixels(Arrays.of(given))[:] * preparation.divisor, first)


def test_deeper_arrays_are_not_taken_for_bytes():
    with pytest.raises(InputError, match="bytes from 0 to 255, and these are uint16"):
        fitted(Arrays.of(MASK[None])).pixels(Arrays.of(16 * MASK[None].astype(np.uint16)))
