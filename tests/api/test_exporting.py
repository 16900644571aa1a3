import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from samples import patients, train, without
from toys import QUICK

import smerl
from smerl import InputError
from smerl.cli import main


def run_onnx(**inputs):
    return onnxruntime.InferenceSession("model.onnx").run(None, inputs)[0]


def test_all_latents_act_as_in_smerl_with_the_latent_as_an_input(runs):
    assert smerl.export(runs["smerl"], out="model.onnx") == ["observation", "latent"]
    observations, latents = np.random.default_rng(0).normal(0, 5, (7, 2)).astype(np.float32), np.arange(7) % 5
    expected = smerl.load(runs["smerl"]).act(observations, latents)
    np.testing.assert_allclose(run_onnx(observation=observations, latent=latents), expected, atol=1e-5)
    assert str(Path(smerl.__file__).parent).encode() not in Path("model.onnx").read_bytes()
    with pytest.raises(InputError, match="--overwrite"):
        smerl.export(runs["sac"], out="model.onnx")


@pytest.mark.parametrize("method", ["sac-latent", "sac-set"])
def test_one_latent_keeps_the_tasks_shapes_and_bounds(method):
    policies = smerl.train(method, task="Lopsided-v0", out="run", steps=600, **QUICK)
    assert main(["export", "run", "--latent", "3", "--out", "model.onnx"]) == 0
    observations = np.random.default_rng(0).uniform(-1, 1, (1, 2, 2)).astype(np.float32)
    np.testing.assert_allclose(run_onnx(observation=observations), policies[3].predict(observations)[0], atol=1e-5)


def test_an_image_classifier_takes_bytes():
    x = np.random.default_rng(0).integers(0, 256, (40, 3, 9, 9), np.uint8)
    heads = train("ensemble", data=(x, np.arange(40) % 3), members=2, steps=10)
    smerl.export("run", out="model.onnx")
    np.testing.assert_allclose(run_onnx(x=x[:5]), heads.predict_proba(x[:5]), atol=1e-5)


def test_a_table_classifier_takes_its_columns_with_their_gaps_dates_and_categories():
    rng, data = np.random.default_rng(0), patients(1600, 0.8)
    seconds = 1_700_000_000 + rng.integers(0, 10**8, 1600)
    data |= {
        "linear": np.where(rng.random(1600) < 0.2, np.nan, rng.exponential(100, 1600)),  # also a node's name
        "seen": seconds.astype("datetime64[s]").astype(str).tolist(),
        "town": rng.choice(["Évry", "HS-grad", ""], 1600).tolist(),
        "smokes": rng.choice(["Yes", "no"], 1600).tolist(),
    }
    heads = train(data=data, label="state")
    smerl.export("run", out="model.onnx")
    new = {name: values[:9] for name, values in without(data, "state").items()}
    new |= {"town": ["ÉVRY", "Évry", "HS-grad", "", "elsewhere", *new["town"][5:]], "marker": [1e9, *new["marker"][1:]]}
    found = run_onnx(**{name: np.array(values) for name, values in new.items()} | {"seen": seconds[:9] * 1.0})
    np.testing.assert_allclose(found, heads.predict_proba(new), atol=1e-4)
    notes = onnxruntime.InferenceSession("model.onnx").get_modelmeta().custom_metadata_map
    assert json.loads(notes["classes"]) == ["ill", "well"]


def test_text_and_unchosen_heads_are_refused():
    texts = [f"it was {word} on day {n}" for n, word in enumerate(["good", "bad"] * 30)]
    train("divdis", data=(texts, [0, 1] * 30), target=texts, steps=5)
    for candidate, message in [(None, "none is chosen"), (0, "text column")]:
        with pytest.raises(InputError, match=message):
            smerl.export("run", out="model.onnx", candidate=candidate)
