"""Default settings for each built-in problem."""

from typing import Any

from smerl.classifiers.config import TrainConfig
from smerl.classifiers.method import Method
from smerl.settings import names_of

_LONG_TAIL = {"steps": 1500, "checkpoint": "last"}  # the smallest classes have one validation row each

# A method takes those that its config has, so all are compared on one model and one number of steps.
DEFAULTS: dict[str, dict[str, Any]] = {
    "toy": {"steps": 1000, "hidden": (40, 40), "learning_rate": 3e-3, "prior_weight": 0.0},
    "colored-digits": {"steps": 1000, "model": "mlp", "hidden": (128, 128)},
    "correlated-mnist": {"steps": 3000, "model": "mlp"},
    "shortcut-mnist": {"steps": 1000, "model": "mlp"},
    "dominoes": {"steps": 400},
    "framed-cifar": {"steps": 800},
    "colored-mnist": {"steps": 500, "model": "mlp", "hidden": (128, 128), "batch_size": 2048, "l2": 1.1e-3},
    "mnist": {"steps": 2000},
    "rotated-mnist": {"steps": 2000},
    "mnist-usps": {"steps": 2000},
    "long-tail-background": _LONG_TAIL,
    "long-tail-dilation": _LONG_TAIL,
    "heart": {"steps": 500, "hidden": (64, 64)},
}


def default_config(method: type[Method], builtin: str | None) -> TrainConfig:
    """Return the default config of `method` on the built-in problem `builtin`, or on the user's data if None."""
    settings = DEFAULTS.get(builtin or "", {})
    return method.Config(**{name: value for name, value in settings.items() if name in names_of(method.Config)})
