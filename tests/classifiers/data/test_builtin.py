"""Built-in problems, on small stand-ins for the publishers' files, served on loopback."""

import bz2
import gzip
import hashlib
import io
import os
import tarfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import numpy as np
import pytest

from smerl import InputError
from smerl.classifiers.data.builtin import downloads
from smerl.classifiers.data.builtin import recipes as builtin
from smerl.classifiers.data.builtin.downloads import Images
from smerl.classifiers.data.builtin.problems import BUILTIN
from smerl.classifiers.data.request import DataRequest
from smerl.classifiers.detection.outliers import OUTLIERS

REAL = pytest.mark.skipif(not os.environ.get("SMERL_DATA"), reason="needs the data sets in SMERL_DATA")


def noise(count, *shape):
    rng = np.random.default_rng(count)
    return Images(rng.integers(1, 256, (count, *shape), np.uint8), rng.integers(0, 10, count, np.uint8))


@pytest.fixture(scope="module")
def stand_ins():
    sizes = {"mnist": (60_000, 10_000, 1, 28), "usps": (1500, 100, 1, 16), "cifar": (500, 100, 3, 32)}
    return {name: [noise(n, depth, side, side) for n in counts] for name, (*counts, depth, side) in sizes.items()}


def agreement(examples):
    first = np.isin(examples.attribute.values, ["red", "up", "dark", "0"])[examples.attribute.codes]
    return np.mean(first == (examples.labels.codes == 0))


@pytest.mark.parametrize("name", [name for name in BUILTIN if BUILTIN[name].shifts])
def test_a_problems_parts_share_no_input_and_its_shortcut_is_as_stated(name, stand_ins, monkeypatch):
    for source, images in stand_ins.items():
        monkeypatch.setattr(downloads, source, partial(tuple, images))
    problem = DataRequest(name, {}).load()[0]
    assert list(problem.shifts) == list(BUILTIN[name].shifts)
    [sweep] = problem.shifts.values()
    world = sweep.world(sweep.levels[0])
    parts = [part.inputs for part in (problem.train, problem.validation, world.probe, world.score)]
    parts += [] if problem.target is None else [problem.target]
    arrays = [part.read(range(len(part))) for part in parts]
    seen = [{hash(row.tobytes()) for row in (x.sum(1, np.uint8) if x.ndim == 4 else np.abs(x))} for x in arrays]
    assert len(set.union(*seen)) == sum(map(len, seen))
    if sweep.unit.startswith("share"):
        assert agreement(problem.train) == pytest.approx(
            {"colored-mnist": 0.85, "framed-cifar": 0.95}.get(name, 1), abs=0.002
        )
        assert agreement(world.score) == pytest.approx(sweep.levels[0], abs=0.03)


@pytest.mark.parametrize("name", ["long-tail-background", "long-tail-dilation"])
def test_the_characters_follow_zipfs_law_and_no_image_is_in_two_parts(name, stand_ins, monkeypatch):
    monkeypatch.setattr(downloads, "mnist", partial(tuple, stand_ins["mnist"]))
    monkeypatch.setattr(downloads, "kmnist", lambda: Images(noise(10_001, 1, 28, 28).x[1:], np.arange(10_000) % 10))
    problem = DataRequest(name, {}).load()[0]
    sizes = np.sort(np.bincount(problem.train.labels.codes))[::-1]
    assert sizes.tolist() == np.round(4800 / np.arange(1, 21) ** (np.log(1000) / np.log(20))).tolist()
    assert np.bincount(problem.test.labels.codes).tolist() == [300] * 20
    clean = [part.inputs.array.clean[:] for part in (problem.train, problem.validation, problem.test)]
    assert len({row.numpy().tobytes() for x in clean for row in x}) == sum(map(len, clean))


def test_kmnist_is_read_in_its_publishers_format(publisher, monkeypatch):
    x, y = noise(4, 1, 28, 28)
    files = zip(downloads.KMNIST, [bytes(16) + x.tobytes(), bytes(8) + y.tobytes()], strict=True)
    monkeypatch.setattr(downloads, "KMNIST", {name: publisher(name, gzip.compress(own)) for name, own in files})
    assert (downloads.kmnist().x == x).all() and (downloads.kmnist().y == y).all()


def test_kmnist_as_outliers_needs_no_labels(monkeypatch):
    Path("kmnist").mkdir()
    np.savez("kmnist/kmnist-test-imgs.npz", x := noise(4, 28, 28).x)
    monkeypatch.setenv("SMERL_DATA", ".")
    assert (OUTLIERS["kmnist"]([1, 28, 28])[:, 0] == x).all()


def test_the_colour_shows_the_attribute_and_the_correlation_can_be_set():
    train = DataRequest("colored-digits", {"correlation": 0.9}).load()[0].train
    assert agreement(train) == pytest.approx(0.9, abs=0.002)
    assert (train.inputs.array.sum((2, 3)).argmax(1) == train.attribute.codes).all()


def test_a_quarter_turn_is_anticlockwise():
    images = noise(3, 1, 6, 6)
    assert (builtin._rotated(images, 90).x == np.rot90(images.x, axes=(2, 3))).all()


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    """Publishes bytes under a name, and returns their checksum."""
    monkeypatch.delenv("SMERL_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "site").mkdir()
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site"))
    Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    for name in ("MNIST", "USPS", "CIFAR", "HEART", "KMNIST"):
        monkeypatch.setattr(downloads, f"{name}_URL", f"http://127.0.0.1:{server.server_port}/")

    def publish(name, content):
        (tmp_path / "site" / name).write_bytes(content)
        return hashlib.sha256(content).hexdigest()

    yield publish
    server.shutdown()
    server.server_close()


def test_mnist_is_downloaded_once(publisher, monkeypatch):
    x, y = noise(4, 1, 28, 28)
    files = {name: bytes(16) + x.tobytes() if "images" in name else bytes(8) + y.tobytes() for name in downloads.MNIST}
    sums = {name: (publisher(name, gzip.compress(own)), hashlib.sha256(own).hexdigest()) for name, own in files.items()}
    monkeypatch.setattr(downloads, "MNIST", sums)
    assert (downloads.mnist()[0].x == x).all()
    Path("site").rename("gone")
    assert (downloads.mnist()[1].y == y).all()


def test_usps_and_cifar_are_read_in_their_publishers_formats(publisher, monkeypatch):
    line = bz2.compress(("10 1:1 " + " ".join(f"{n}:-1" for n in range(2, 257)) + "\n").encode())
    monkeypatch.setattr(downloads, "USPS", {name: publisher(name, line) for name in downloads.USPS})
    x, y = downloads.usps()[0]
    assert (y.tolist(), x[0, 0, 0, 0], x.sum()) == ([9], 255, 255)

    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as file:
        for name, label in [("data_batch_2", 2), ("test_batch", 7), ("data_batch_1", 1)]:
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}.bin")
            member.size = 3073
            file.addfile(member, io.BytesIO(bytes([label]) + b"\xff" * 1024 + bytes(2048)))
    monkeypatch.setattr(downloads, "CIFAR", ("c.tar.gz", publisher("c.tar.gz", archive.getvalue())))
    train, test = downloads.cifar()
    assert (train.y.tolist(), test.y.tolist(), test.x[0].mean((1, 2)).tolist()) == ([1, 2], [7], [255, 0, 0])


def test_the_heart_hospitals_are_domains(publisher, monkeypatch):
    content = "".join(f"{40 + n},1,2,130,{n % 2 * 200},0,2,185,0,0,?,?,?,{n % 5}\n" for n in range(40)).encode()
    monkeypatch.setattr(downloads, "HEART", {n: publisher(f"processed.{n}.data", content) for n in downloads.HEART})
    problem = DataRequest("heart", {"hold_out": "va"}).load()[0]
    assert problem.train.domain.present() == ["cleveland", "hungarian", "switzerland"]
    assert (problem.train.labels.present(), list(problem.shifts)) == (["healthy", "ill"], ["va"])
    assert np.nanmin(problem.train.inputs.numbers("chol")) == 200


@pytest.mark.parametrize(("published", "cause"), [(True, "checksum is wrong"), (False, "HTTPError")])
def test_a_failed_download_says_where_to_put_a_copy(publisher, published, cause):
    if published:
        publisher("processed.cleveland.data", b"something else")
    with pytest.raises(InputError, match=f"{cause}.*DIR/heart/processed.cleveland.data.*SMERL_DATA"):
        downloads.heart()


@REAL
@pytest.mark.parametrize("name", BUILTIN)
def test_the_real_data_loads(name):
    problem = DataRequest(name, {}).load()[0]
    assert problem.train.labels.present() == problem.test.labels.present()
