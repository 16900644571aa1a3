"""Features from a frozen encoder, computed once and cached on disk by what went in."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import torch
from torch import Tensor

from smerl.classifiers.data.builtin.downloads import cache_folder
from smerl.classifiers.data.inputs import Inputs, batches
from smerl.classifiers.training.models.pretrained import Encoder, TextEncoder
from smerl.errors import InputError
from smerl.runs.files import read_arrays, write_arrays, writing_to

BATCH = 32


def _cached(encoder: Encoder, content: Iterable[bytes], compute: Callable[[], Tensor], cache: bool) -> Tensor:
    if not cache:
        return compute()
    digest = hashlib.sha256(f"{encoder.checksum} {encoder.signature}".encode())
    for piece in content:
        digest.update(piece)
    path = cache_folder() / "features" / digest.hexdigest()[:32] / "features.safetensors"
    with suppress(InputError):  # absent or damaged
        return torch.from_numpy(read_arrays(path)[0]["features"])
    features = compute()
    with suppress(InputError, OSError), writing_to(path.parent, path.name):  # a cache may be full, or another's
        write_arrays(path, {"features": features.numpy()})
    return features


@torch.no_grad()
def _encode(encoder: Encoder, parts: Iterable[Tensor], device: torch.device) -> Tensor:
    try:
        encoder.to(device)
        return torch.cat([encoder(part.to(device)).cpu() for part in parts])
    finally:
        encoder.cpu()


def image_features(encoder: Encoder, images: Inputs, device: torch.device, cache: bool) -> Tensor:
    content = (str(x.shape).encode() + x.numpy().tobytes() for x in batches(images))
    return _cached(encoder, content, lambda: _encode(encoder, batches(images, BATCH), device), cache)


def text_features(
    encoder: TextEncoder, columns: Sequence[Sequence[str]], length: int, device: torch.device, cache: bool
) -> Tensor:
    """Each column's embedding; for a pair u, v also |u - v| and u · v."""

    def embed(texts: Sequence[str]) -> Tensor:
        order = torch.tensor([len(text) for text in texts]).argsort(stable=True)  # like lengths waste little padding
        parts = (encoder.tokens([[texts[row] for row in rows.tolist()]], length) for rows in order.split(BATCH))
        return _encode(encoder, parts, device)[order.argsort()]

    found = [_cached(encoder, [repr((length, own)).encode()], lambda own=own: embed(own), cache) for own in columns]  # type: ignore[misc]
    if len(found) == 2:
        found += [(found[0] - found[1]).abs(), found[0] * found[1]]
    return torch.cat(found, 1)
