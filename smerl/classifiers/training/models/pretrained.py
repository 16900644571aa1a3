"""Pretrained Hugging Face encoders, and a cache of their features. They load from safetensors, and run no code."""

import hashlib
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from smerl.classifiers.data.builtin.downloads import cache_folder
from smerl.classifiers.data.inputs import Inputs, batches
from smerl.classifiers.training.models.processing import ImageProcessing, Resize
from smerl.errors import InputError
from smerl.runs.files import read_arrays, write_arrays, writing_to

NO_REMOTE_CODE = {"trust_remote_code": False}
BATCH = 32


class Encoder(nn.Module):
    """A pretrained model that turns prepared inputs into `width` features."""

    width: int
    revision: str | None = None
    """The commit that it was loaded from. A folder has none."""
    signature: str = ""
    """Text that tells apart encoders that have the same weights but prepare their inputs differently."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        if isinstance(pooler := getattr(model, "pooler", None), nn.Module) and list(pooler.parameters()):
            model.pooler = None  # unused here, and drawn at random where a checkpoint lacks it
        self.model = model
        self.checksum = 0
        for weight in model.parameters():
            self.checksum = zlib.crc32(weight.detach().contiguous().numpy().data, self.checksum)


class TextEncoder(Encoder):
    """The mean of the last layer over tokens. An input holds token ids, then segment ids, with -1 as padding."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        super().__init__(model)
        self.tokenizer, self.width = tokenizer, model.config.hidden_size
        self.segments = "token_type_ids" in tokenizer.model_input_names
        self.signature = tokenizer.backend_tokenizer.to_str() if hasattr(tokenizer, "backend_tokenizer") else ""

    def length(self, most: int) -> int:
        return min(most, self.tokenizer.model_max_length, getattr(self.model.config, "max_position_embeddings", most))

    def tokens(self, texts: Sequence[Sequence[str]], length: int) -> Tensor:
        """Tokenise `texts`, which is one column, or two that are read as pairs."""
        tokens = torch.full((len(texts[0]), 2, length), -1, dtype=torch.int32)
        for start in range(0, len(tokens), 4096):
            columns = [list(column[start : start + 4096]) for column in texts]
            encoded = self.tokenizer(*columns, truncation=True, max_length=length)
            for row, ids in enumerate(encoded["input_ids"]):
                segments = encoded["token_type_ids"][row] if self.segments else [0] * len(ids)
                tokens[start + row, :, : len(ids)] = torch.tensor([ids, segments])
        return tokens.flatten(1)

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.long().view(len(x), 2, -1)
        if x.device.type == "cpu":  # on a GPU, finding the longest text would wait for the device
            tokens = tokens[..., : max(1, int((tokens[:, 0] >= 0).sum(1).max()))]
        mask = tokens[:, 0] >= 0
        ids, segments = tokens.clamp(min=0).unbind(1)
        more = {"token_type_ids": segments} if self.segments else {}
        states = self.model(input_ids=ids, attention_mask=mask.long(), **more).last_hidden_state
        return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)


class ImageEncoder(Encoder):
    """The last layer's mean over places, after a transformer's first token. Inputs are pixels from 0 to 1."""

    def __init__(self, model: Any, processing: ImageProcessing, size: tuple[int, int] | None = None) -> None:
        """With a `size`, inputs of that height and width are resized here as the processor would resize them."""
        super().__init__(model)
        self.processing, self.resize = processing, Resize(processing, size) if size else nn.Identity()
        self.signature = repr((processing.fingerprint, size))
        with torch.no_grad():
            self.width = self.eval()(torch.zeros(1, 3, *(size or processing.size))).shape[1]

    def pixel_values(self, x: Tensor) -> Tensor:
        return self.processing(self.resize(x))

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[1] == 2:
            x = torch.cat([x, torch.zeros_like(x[:, :1])], 1)
        states = self.model(pixel_values=self.pixel_values(x[:, :3])).last_hidden_state
        return states.mean((2, 3)) if states.ndim == 4 else torch.cat([states[:, 0], states.mean(1)], 1)


class StretchingEncoder(ImageEncoder):
    """The image encoder of runs saved by 0.3.0, which stretched whole images and always normalised them."""

    mean: Tensor
    spread: Tensor

    def __init__(self, encoder: ImageEncoder) -> None:
        Encoder.__init__(self, encoder.model)
        processor, self.width = encoder.processing.processor, encoder.width
        size = dict((getattr(processor, "do_center_crop", None) and processor.crop_size) or processor.size)
        self.size: tuple[int, int] = tuple(size.get(side) or size["shortest_edge"] for side in ("height", "width"))
        self.register_buffer("mean", torch.tensor(processor.image_mean).view(-1, 1, 1))
        self.register_buffer("spread", torch.tensor(processor.image_std).view(-1, 1, 1))
        self.signature = repr((self.size, processor.image_mean, processor.image_std))

    def pixel_values(self, x: Tensor) -> Tensor:
        if x.shape[2:] != self.size:
            x = interpolate(x, self.size, mode="bilinear", antialias=True)
        return (x - self.mean) / self.spread


def import_transformers() -> Any:
    try:
        import transformers
    except ImportError:
        raise InputError('Pretrained encoders need an extra: in the clone, run pip install ".[pretrained]".') from None
    transformers.utils.logging.set_verbosity_error()
    transformers.utils.logging.disable_progress_bar()
    return transformers


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Guard the loading of `name`. Only an environment variable stops some models from fetching Hub kernels."""
    before, os.environ["USE_HUB_KERNELS"] = os.environ.get("USE_HUB_KERNELS"), "NO"
    try:
        with torch.random.fork_rng([]):
            yield
    except (OSError, ValueError, ImportError) as error:
        raise InputError(f"Cannot load the encoder {name!r}: {str(error).strip().splitlines()[0]}") from error
    finally:
        del os.environ["USE_HUB_KERNELS"]
        if before is not None:
            os.environ["USE_HUB_KERNELS"] = before


def load_model(name: str, revision: str | None = None) -> Any:
    """Load a model that uses torch's own operations: neither the library nor its config may fetch a kernel."""
    torch_only = {"use_kernels": False, "attn_implementation": None, "experts_implementation": None}
    return import_transformers().AutoModel.from_pretrained(
        name, revision=revision or "main", use_safetensors=True, dtype=torch.float32, **torch_only, **NO_REMOTE_CODE
    )


@lru_cache(maxsize=2)
def load_encoder(name: str, images: bool, revision: str | None = None) -> Any:
    """Load a frozen encoder in evaluation mode. Callers share it, so copy it before training it."""
    transformers = import_transformers()
    with loading(name):
        configuration = transformers.utils.cached_file(name, "config.json", revision=revision)
        revision = transformers.utils.extract_commit_hash(configuration, revision)
        model = load_model(name, revision)
        safely = {"revision": revision or "main", **NO_REMOTE_CODE}
        takes_images = model.main_input_name == "pixel_values" or hasattr(model, "vision_model")
        if takes_images != images:
            raise ValueError(f"it encodes {'images' if takes_images else 'text'}, and the data does not hold that")
        if images:
            model = getattr(model, "vision_model", model)
            # With torchvision installed the default is another backend, whose pixels differ slightly.
            processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil", **safely)
            encoder: Encoder = ImageEncoder(model, ImageProcessing(processor, getattr(model.config, "num_channels", 3)))
        else:
            encoder = TextEncoder(model, transformers.AutoTokenizer.from_pretrained(name, **safely))
    encoder.revision = revision
    return encoder.eval().requires_grad_(False)


@lru_cache(maxsize=2)
def resizing(encoder: ImageEncoder, size: tuple[int, int] | None) -> ImageEncoder:
    """Wrap `encoder` for unprocessed images of `size` or, without a size, to resize them as 0.3.0 did."""
    return (ImageEncoder(encoder.model, encoder.processing, size) if size else StretchingEncoder(encoder)).eval()


class Tuned(nn.Module):
    """An encoder that is trained too. Any columns after its `leading` ones are a table's features, and pass by."""

    def __init__(self, encoder: Encoder, leading: int | None = None) -> None:
        super().__init__()
        self.encoder, self.leading = encoder, leading

    def forward(self, x: Tensor) -> Tensor:
        if self.leading is None:
            return self.encoder(x)
        return torch.cat([self.encoder(x[:, : self.leading]), x[:, self.leading :]], 1)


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
    """Embed each column of texts. A pair u, v also gives |u - v| and u · v."""

    def embed(texts: Sequence[str]) -> Tensor:
        order = torch.tensor([len(text) for text in texts]).argsort(stable=True)  # like lengths waste little padding
        parts = (encoder.tokens([[texts[row] for row in rows.tolist()]], length) for rows in order.split(BATCH))
        return _encode(encoder, parts, device)[order.argsort()]

    features = [_cached(encoder, [repr((length, texts)).encode()], partial(embed, texts), cache) for texts in columns]
    if len(features) == 2:
        features += [(features[0] - features[1]).abs(), features[0] * features[1]]
    return torch.cat(features, 1)
