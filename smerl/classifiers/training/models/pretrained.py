"""Pretrained text and image encoders from Hugging Face. They load from safetensors, and run no code of their own."""

import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from smerl.classifiers.training.models.processing import ImageProcessing, Resize
from smerl.errors import InputError

SAFELY = {"trust_remote_code": False}


class Encoder(nn.Module):
    """From prepared inputs to features of `width`."""

    width: int
    revision: str | None = None
    """The commit that it was loaded from. A folder has none."""
    signature: str = ""
    """Tells apart encoders that have the same weights and prepare their inputs differently."""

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
        """`texts` is one column, or two that are read as pairs."""
        tokens = torch.full((len(texts[0]), 2, length), -1, dtype=torch.int32)
        for start in range(0, len(tokens), 4096):
            found = self.tokenizer(
                *(list(own[start : start + 4096]) for own in texts), truncation=True, max_length=length
            )
            for row, ids in enumerate(found["input_ids"]):
                segments = found["token_type_ids"][row] if self.segments else [0] * len(ids)
                tokens[start + row, :, : len(ids)] = torch.tensor([ids, segments])
        return tokens.flatten(1)

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.long().view(len(x), 2, -1)
        if x.device.type == "cpu":  # on a GPU, finding the longest text would wait for the device
            tokens = tokens[..., : max(1, int((tokens[:, 0] >= 0).sum(1).max()))]
        mask, (ids, segments) = tokens[:, 0] >= 0, tokens.clamp(min=0).unbind(1)
        more = {"token_type_ids": segments} if self.segments else {}
        states = self.model(input_ids=ids, attention_mask=mask.long(), **more).last_hidden_state
        return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)


class ImageEncoder(Encoder):
    """The last layer's mean over places, after a transformer's first token. Inputs are pixels from 0 to 1."""

    def __init__(self, model: Any, processing: ImageProcessing, size: tuple[int, int] | None = None) -> None:
        """Inputs of height and width `size` are resized as the processor does it. Without one, it has done so."""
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
    """For runs saved by 0.3.0, whose weights were fitted to whole images, stretched and always normalised."""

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


def library() -> Any:
    try:
        import transformers
    except ImportError:
        raise InputError('Pretrained encoders need an extra: in the clone, run pip install ".[pretrained]".') from None
    transformers.utils.logging.set_verbosity_error()
    transformers.utils.logging.disable_progress_bar()
    return transformers


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Some models fetch kernels from the Hub as they are built, and only the environment can stop those."""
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
    """With torch's own operations: neither the library nor the model's configuration may pick a kernel on the Hub."""
    torch_only = {"use_kernels": False, "attn_implementation": None, "experts_implementation": None}
    return library().AutoModel.from_pretrained(
        name, revision=revision or "main", use_safetensors=True, dtype=torch.float32, **torch_only, **SAFELY
    )


@lru_cache(maxsize=2)
def load_encoder(name: str, images: bool, revision: str | None = None) -> Any:
    """Frozen, in evaluation mode, and shared between callers: copy it before training it."""
    transformers = library()
    with loading(name):
        configuration = transformers.utils.cached_file(name, "config.json", revision=revision)
        revision = transformers.utils.extract_commit_hash(configuration, revision)
        model, safely = load_model(name, revision), {"revision": revision or "main", **SAFELY}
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
    """The same weights for images of `size` that its processor has not seen; without a size, as 0.3.0 resized them."""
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
