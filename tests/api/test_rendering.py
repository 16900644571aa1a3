from ctypes.util import find_library
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image

import smerl
from smerl import InputError
from smerl.api import rendering
from smerl.cli import main
from smerl.harness.report import write_report

OSMESA = pytest.mark.skipif(not find_library("OSMesa"), reason="needs OSMesa")


@pytest.fixture(autouse=True)
def headless(monkeypatch):
    for name in ("DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(name, raising=False)


@OSMESA
def test_latents_move_side_by_side_the_obstacle_shows_and_the_report_has_the_video(runs):
    smerl.evaluate(runs["sac"], out="out", shifts={}, episodes=1, progress=False)
    assert main(f"render {runs['smerl']} --shift obstacle=2 --width 64 --out out/wall.gif".split()) == 0
    smerl.render(runs["smerl"], out="plain.mp4", width=64)
    with Image.open("out/wall.gif") as video:
        first = np.array(video.convert("RGB"), int)
        assert (video.size, video.n_frames > 10) == ((192, 96), True)
    _, plain, *rest = imageio_ffmpeg.read_frames("plain.mp4")
    assert len(rest) > 10
    assert (np.abs(np.frombuffer(plain, np.uint8).reshape(first.shape) - first)[16:48].max(-1) > 80).sum() > 3
    write_report("out")
    assert "data:image/gif" in Path("out/report.html").read_text(encoding="utf-8")


def test_without_opengl_the_error_names_the_package(runs, monkeypatch):
    monkeypatch.setattr(rendering, "find_library", lambda _: None)
    monkeypatch.setattr(rendering.sys, "platform", "linux")
    with pytest.raises(InputError, match="libosmesa6"):
        smerl.render(runs["sac"], out="out.gif")
    assert not Path("out.gif").exists()
