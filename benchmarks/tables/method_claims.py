"""For every supervised method: a problem of the kind that its paper claims, its baseline, and the published gain.

`method_study.py` measures them. A published figure stands here only if it was read at the source that it names.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from method_data import DATA, concrete_with_ash, few_labels, office_cameras, rare_digits, stamped_cifar

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Problem:
    """What a method and its baseline share. They are scored in the evaluation's last world."""

    settings: Settings
    metric: str = "accuracy"
    labels: int = 0
    """The target labels that choose among a run's heads and snapshots. They refit nothing."""
    evaluation: Settings = field(default_factory=dict)
    write: Callable[[Path], Settings] = lambda _: {}
    """Writes any data files to a folder, and returns their flags."""


@dataclass(frozen=True)
class Recipe:
    """A run that takes more than a method's name."""

    method: str
    settings: Settings = field(default_factory=dict)
    start: str | None = None
    """The method of the run that it starts from."""


@dataclass(frozen=True)
class Claim:
    method: str
    problem: str
    baseline: str = "erm"
    published: str = ""
    remark: str = ""
    seeds: int = 3
    """Five where runs are cheap."""


WORST_GROUP = "worst_group_accuracy"
SMALL_MLP = {"model": "mlp", "hidden": (128, 128)}
LINEAR = {"model": "mlp", "hidden": ()}
PRETRAINED = {"encoder": "microsoft/resnet-18"}
ADULT = {"data": DATA / "adult/adult.data", "header": False, "label": "c15"}
PROBLEMS = {
    # ERM gets the snapshots that the penalties keep by default.
    "colored-mnist": Problem({"data": "colored-mnist", "snapshot_every": 50}, labels=32),
    "mnist-usps": Problem({"data": "mnist-usps"}),
    # As in the papers, every method chooses its checkpoint on the validation groups.
    "rare-groups": Problem(
        {"data": "correlated-mnist", "correlation": 0.99, "checkpoint": "val-worst-group"}, WORST_GROUP
    ),
    "correlated-mnist": Problem({"data": "correlated-mnist"}, WORST_GROUP, 16),
    "dominoes": Problem({"data": "dominoes"}, WORST_GROUP, 16),
    "long-tail": Problem({"data": "long-tail-background"}),
    "rotated-mnist": Problem({"data": "rotated-mnist"} | SMALL_MLP),
    "hospitals": Problem({"data": "heart", "hold_out": ("va",)}),
    "attacked-mnist": Problem({"data": "mnist"} | SMALL_MLP, evaluation={"shifts": {"pgd-l2": [1.0]}}),
    "noisy-mnist": Problem({"data": "mnist-usps"}, evaluation={"shifts": {"noise": [5]}}),
    "outliers": Problem(
        {"data": "mnist"} | SMALL_MLP,
        "outliers/max-softmax/kmnist/auroc",
        evaluation={"shifts": {}, "detect": "max-softmax", "outliers": ["kmnist"]},
    ),
    "few-labels": Problem({"batch_size": 64}, write=few_labels),
    "rare-digits": Problem(LINEAR, write=rare_digits),
    "rare-digits-loss": Problem(LINEAR, "log_loss", write=rare_digits),
    "office-cameras": Problem(PRETRAINED, WORST_GROUP, 16, write=office_cameras),
    "stamped-cifar": Problem(PRETRAINED, WORST_GROUP, 16, write=stamped_cifar),
    "adult": Problem(ADULT),
    "adult-balanced": Problem(ADULT, "balanced_accuracy"),
    "concrete": Problem({"regression": True}, "error/spread_rank", write=concrete_with_ash),
    "airfoil-gap": Problem(
        {"data": DATA / "airfoil/airfoil_self_noise.dat", "label": "TARGET", "regression": True}
        | {"hold_out_range": (122, 128), "test_share": 0.3},
        "error/spread_rank",
    ),
}

RECIPES = {
    "rfc": Recipe("iga", {"freeze_trunk": True, "warmup": 0, "penalty": 1e3, "checkpoint": "last"}, start="rfc"),
    "sista": Recipe("sista", {"target_corruption": "noise=5"}, start="erm"),
    "outlier-exposure": Recipe("outlier-exposure", {"exposure": "cifar10"}),
    **{f"{name} --checkpoint val-loss": Recipe(name, {"checkpoint": "val-loss"}) for name in ("dann", "pseudo-label")},
    "erm --checkpoint last": Recipe("erm", {"checkpoint": "last"}),
    "augmentation": Recipe("fixmatch", {"steps": 1001, "warmup": 1000}),  # its warm-up throughout: no target row
}

FISHR = "in the README of Fishr's code"
RFC = "in Zhang et al. (2022)"
RETUNED = "Its defaults were tuned again, on other seeds, after a first try oscillated on these."
REVISED = "It was revised, on other seeds, after its first defaults gave no clear gain on these."
LESS_SURE = "The gain is from being less sure. Its accuracy is among the further checks."
LATE = "The harm comes late in training, and val-loss stops before it."
MORE_SEEDS = "Five seeds were added after the first three left it unclear."
NO_BEST_RESPONSE = "The colour helps in both training domains, so neither of our linear players gains by dropping it."
SMALL_TRUNK = (
    "This small trunk learns little beyond the pixels. On other labelled images, a deeper decoder, a linear probe "
    "first and five times the pretraining gained at most 1.2 points."
)
ON_DOMINOES = (
    "Its better head scores 59.5, but on one seed 16 labels keep the plain model, which scores 0. These are the third "
    "defaults to meet the first three seeds, and were tuned on airplanes and ships. It takes 1,000 steps to ERM's 400."
)
CLAIMS = [
    Claim("irm", "colored-mnist", published=f"14.0 → 65.6 {FISHR}"),
    Claim("vrex", "colored-mnist", published=f"14.0 → 67.2 {FISHR}"),
    Claim("fishr", "colored-mnist", published=f"14.0 → 69.5 {FISHR}", remark=RETUNED),
    Claim("clove", "colored-mnist", published=f"27.3 → 63.7 {RFC}", remark=RETUNED, seeds=5),
    Claim("sd", "colored-mnist", published=f"27.3 → 65.5 {RFC}"),
    Claim("iga", "colored-mnist", published=f"27.3 → 50.7 {RFC}", remark="It is barely above chance, which is 50."),
    Claim("maml-irm", "colored-mnist", remark="The ceiling without the colour is 75: it uses the colour in reverse."),
    Claim("irm-games", "colored-mnist", remark=NO_BEST_RESPONSE),
    Claim("rfc", "colored-mnist", "iga", f"50.7 → 70.0 {RFC}", "IGA on RFC's frozen trunk."),
    Claim("dann", "mnist-usps", published="75.2 → 77.1 in a transcript of Table 2 of Tzeng et al. (2017)"),
    Claim("pseudo-label", "mnist-usps"),
    Claim("coral", "mnist-usps"),
    Claim("erm-labels", "mnist-usps", remark=MORE_SEEDS, seeds=8),
    Claim("fixmatch", "few-labels", "augmentation"),
    Claim("noisy-student", "few-labels", "augmentation", "97.9 → 98.6 on SVHN in its code's README", MORE_SEEDS, 8),
    Claim("masked-pretraining", "few-labels", remark=SMALL_TRUNK),
    Claim("sista", "noisy-mnist"),
    *(Claim(name, "rare-groups", seeds=5) for name in ("group-resampling", "group-dro", "dfr", "lisa", "lff")),
    Claim("jtt", "rare-groups", "erm", "75% of the gap from ERM to group DRO, in its abstract", REVISED, seeds=5),
    Claim(
        "importance-weighting",
        "rare-groups",
        seeds=5,
        remark="Its domain classifier has no labels, and these groups differ only in how colour and label are paired.",
    ),
    Claim("importance-weighting", "rare-digits", seeds=5),
    *(Claim(name, "rare-digits-loss", remark=LESS_SURE, seeds=5) for name in ("cvar-dro", "chi2-dro")),
    Claim("divdis", "correlated-mnist"),
    Claim("divdis", "dominoes", remark=ON_DOMINOES, seeds=5),
    Claim("divdis", "stamped-cifar", published="7.0 → 82.4 on Waterbirds-CC in its paper"),
    Claim(
        "divdis",
        "office-cameras",
        seeds=5,
        remark="With about 120 training images, neither head learns the objects alone, and the choice is ERM.",
    ),
    Claim("class-resampling", "adult-balanced", seeds=5),
    *(Claim(name, "long-tail") for name in ("drs", "focal")),
    Claim("ldam", "long-tail", remark=MORE_SEEDS, seeds=8),
    Claim("git", "long-tail", "drs", "42.2 → 50.0 on K49 in its paper", MORE_SEEDS, seeds=8),
    Claim("rsc", "rotated-mnist", published="96.4 → 95.9 at 75° in DomainBed's results: no gain"),
    Claim("fish", "rotated-mnist", remark="No shortcut differs between these domains for it to drop.", seeds=5),
    Claim("ensemble", "rotated-mnist"),
    Claim("wasserstein-dro", "attacked-mnist"),
    Claim("mmd-dro", "hospitals", remark="Its paper claims nothing for a new domain.", seeds=5),
    Claim("outlier-exposure", "outliers"),
    Claim("delta-uq", "airfoil-gap", "ensemble", remark="The claim is to match an ensemble with one network."),
    Claim("boosting", "adult", seeds=5),
    Claim("linear", "adult", remark="It is a baseline, and claims no gain.", seeds=5),
    Claim("auto", "adult", remark="`auto_study.py` measures it under shift."),
]
CHECKS = [
    *(Claim(name, "rotated-mnist") for name in ("dann", "pseudo-label", "fishr")),
    Claim("fishr", "hospitals", seeds=5),
    *(Claim(name, "hospitals", remark=LATE, seeds=5) for name in ("dann", "pseudo-label")),
    Claim("erm --checkpoint last", "hospitals", seeds=5),
    *(Claim(f"{name} --checkpoint val-loss", "hospitals", seeds=5) for name in ("dann", "pseudo-label")),
    *(Claim(name, "rare-digits", seeds=5) for name in ("cvar-dro", "chi2-dro")),
    Claim("delta-uq", "concrete", "ensemble", remark="No spread can see the ash, which is 0 in every source row."),
]
"""Further rows, on problems that a method's defaults or its paper were not made for."""
