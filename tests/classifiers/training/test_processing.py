"""An image encoder sees what its own processor would give it."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from samples import train

import smerl
from smerl import InputError
from smerl.classifiers.config import TrainConfig
from smerl.classifiers.data.examples import Arrays
from smerl.classifiers.data.images.files import ImageFiles
from smerl.classifiers.data.spec import DataSpec
from smerl.classifiers.training.models.pretrained import load_encoder
from smerl.classifiers.training.preprocessing import Preparation

SQUARE = {"height": 16, "width": 16}
PROCESSORS = {
    "plain": ("ViT", {"size": SQUARE}),
    "unnormalised": ("ViT", {"size": SQUARE, "do_normalize": False, "resample": 0}),
    "unscaled": ("ViT", {"size": SQUARE, "do_rescale": False, "resample": 1}),
    "cropped": ("Bit", {"size": {"shortest_edge": 21}, "crop_size": SQUARE}),
    "cropped by a share": ("ConvNext", {"size": {"shortest_edge": 16}, "crop_pct": 0.8}),
    "padded, blue first": ("MobileViT", {"size": {"shortest_edge": 13}, "crop_size": SQUARE}),
}
IMAGES = np.random.default_rng(0).integers(0, 256, (3, 22, 31, 3), dtype=np.uint8)


def saved(name="plain", folder="encoder"):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    transformers.ResNetModel(config).save_pretrained(folder)
    kind, settings = PROCESSORS[name]
    settings = settings | {"image_processor_type": f"{kind}ImageProcessor"}
    Path(folder, "preprocessor_config.json").write_text(json.dumps(settings))
    load_encoder.cache_clear()
    return folder


def fitted(raw, encoder):
    return Preparation.fit(raw, DataSpec(), TrainConfig(encoder=encoder))


@pytest.mark.parametrize("name", PROCESSORS)
def test_files_and_arrays_reach_the_model_as_its_processor_makes_them_and_have_gradients(name):
    processor = transformers.AutoImageProcessor.from_pretrained(saved(name), backend="pil")
    expected = processor(list(IMAGES), return_tensors="pt").pixel_values
    for number, pixels in enumerate(IMAGES):
        Image.fromarray(pixels).save(f"{number}.png")
    deep = Arrays.of(257 * IMAGES.astype(np.uint16))
    for raw in (ImageFiles.of(["0.png", "1.png", "2.png"]), Arrays.of(IMAGES), Arrays.of(IMAGES / 255), deep):
        preparation = fitted(raw, "encoder")
        x = preparation.pixels(raw)[:].requires_grad_()
        assert torch.allclose(preparation.encoder.pixel_values(x), expected.float(), atol=1e-4)
        assert torch.autograd.grad(preparation.encoder(x).sum(), x)[0].abs().sum() > 0


def test_a_run_without_a_recorded_processor_stretches_whole_images():
    content = fitted(Arrays.of(IMAGES), saved("cropped by a share")).to_json()
    older = {key: value for key, value in content.items() if key not in ("scale", "processor", "cropped")}
    encoder, x = Preparation.from_json(older, TrainConfig(encoder="encoder")).encoder, torch.rand(2, 3, 16, 16)
    assert torch.allclose(encoder.pixel_values(x), 2 * x - 1)
    assert {"mean", "spread"} <= encoder.state_dict().keys()


def test_another_processor_is_refused_and_shares_no_cached_features():
    data = (IMAGES.repeat(8, 0), np.arange(24) % 2)
    first = train(data=data, encoder=saved(), steps=1).preparation.transform(Arrays.of(IMAGES), reused=True)[:]
    second = fitted(Arrays.of(IMAGES), saved("unnormalised")).transform(Arrays.of(IMAGES), reused=True)[:]
    assert not first.allclose(second)
    with pytest.raises(InputError, match=r"processor .* has changed"):
        smerl.predict("run", IMAGES)


def test_bands_that_an_encoder_would_ignore_are_refused():
    with pytest.raises(InputError, match="these images have 6"):
        fitted(Arrays.of(np.concatenate([IMAGES, IMAGES], 3)), saved())


def test_the_commit_is_recorded(monkeypatch):
    commit, repository = "ab" * 20, Path("hub/models--lab--tiny")
    saved(folder=repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(Path("hub").resolve()))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert fitted(Arrays.of(IMAGES), "lab/tiny").revision == commit


def test_no_kernel_is_asked_of_the_hub_even_if_the_configuration_names_one(monkeypatch):
    def fetch(*arguments, **keywords):
        raise AssertionError("a kernel was asked for")

    monkeypatch.setattr("transformers.modeling_utils.kernelize", fetch)
    monkeypatch.setattr("transformers.integrations.hub_kernels.get_kernel", fetch)
    path, before = Path(saved(), "config.json"), dict(os.environ)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"attn_implementation": "lab/attention"}))
    model = load_encoder(str(path.parent.resolve()), True).model
    assert (model.use_kernels, model.config._attn_implementation) == (False, "eager")
    assert os.environ.get("USE_HUB_KERNELS") == before.get("USE_HUB_KERNELS")
