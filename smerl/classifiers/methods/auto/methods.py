"""The methods `linear`, `boosting` and `auto`: which models each trains, and which candidates it makes of them."""

from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import ClassVar, TypeVar

from smerl.classifiers.config import TrainConfig
from smerl.classifiers.data.examples import Arrays, Raw
from smerl.classifiers.data.features import text_columns
from smerl.classifiers.data.images.files import ImageFiles
from smerl.classifiers.data.images.pixel_scale import PixelScale
from smerl.classifiers.data.request import DataRequest
from smerl.classifiers.data.table import Table
from smerl.classifiers.method import Method, Need
from smerl.classifiers.methods.auto.learners import BoostingLearner, Learner, LinearLearner, NetworkLearner
from smerl.classifiers.methods.auto.moved import moved_columns
from smerl.classifiers.methods.auto.task import Task
from smerl.classifiers.methods.baselines import Erm
from smerl.classifiers.methods.diversity.divdis import DivDis
from smerl.classifiers.methods.invariance.vrex import VRex
from smerl.classifiers.methods.robust.group_dro import GroupDro
from smerl.classifiers.training.preprocessing import MAX_NATIVE_SIDE
from smerl.errors import InputError
from smerl.settings import names_of, within

IMAGE_ENCODER, TEXT_ENCODER = "facebook/dinov2-small", "intfloat/e5-small-v2"
_FOR_SINGLE_NETWORKS = (
    "start_from",
    "fine_tune",
    "anchors",
    "augment",
    "mixup",
    "adversarial",
    "adapt",
    "snapshot_every",
)
MOST_NAMED = 3

Plan = dict[str, list[Learner]]
"""Candidates by title, most needed first, each with the learners whose models it averages."""


@dataclass(frozen=True, kw_only=True)
class PortfolioConfig(TrainConfig):
    checkpoint: str = "val-loss"
    """Keep the ERM network's weights by this rule. It is to be averaged, which needs good probabilities."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if refused := [name for name in _FOR_SINGLE_NETWORKS if getattr(self, name)]:
            raise InputError(f"--{refused[0].replace('_', '-')} is for methods that train networks alone, such as erm.")


C = TypeVar("C", bound=PortfolioConfig)


class PortfolioMethod(Method[C]):
    """A method whose models are fitted whole, one by one, and not by updates of one network. It is never instantiated.

    Trees and linear models are tuned on the most honest folds that the data allows, and then fitted to the training
    and the validation rows together. An interrupted run starts again.
    """

    regresses = True
    learns_test: ClassVar[bool] = False
    """Whether that last fit takes in the test rows too, where the split is smerl's own and serves no experiment."""

    @classmethod
    def plan(cls, config: C, task: Task) -> Plan:
        """Return the candidates to train on `task`."""
        raise NotImplementedError

    @classmethod
    def default_encoder(cls, request: DataRequest, notes: list[str]) -> str | None:
        """Return the pretrained encoder that reads the data of `request` if the user names none."""
        return None


@dataclass(frozen=True, kw_only=True)
class LinearConfig(PortfolioConfig):
    penalty: float | None = within(None, 1e-9, 10**9)
    """The L2 penalty on the weights, as scikit-learn's alpha or 1 / C. By default it is chosen by validation."""


class Linear(PortfolioMethod[LinearConfig]):
    """Logistic or ridge regression, on standardised numbers, one-hot categories, words or an encoder's features."""

    @classmethod
    def plan(cls, config: LinearConfig, task: Task) -> Plan:
        return {"linear": [LinearLearner(task, penalty=config.penalty)]}


@dataclass(frozen=True, kw_only=True)
class BoostingConfig(PortfolioConfig):
    rounds: int | None = within(None, 1, 10_000)
    """The number of boosting rounds. By default it is chosen by validation, up to 1,000."""
    leaves: int | None = within(None, 2, 256)
    """The most leaves in a tree. By default it grows with the number of rows, from 4 to 31."""
    shrinkage: float = within(BoostingLearner.shrinkage, 1e-6, 1)
    """The factor on each tree's values, which other libraries call the learning rate."""


class Boosting(PortfolioMethod[BoostingConfig]):
    """Gradient-boosted trees, fitted by scikit-learn and stored as arrays.

    A category with over 12 levels is read as each level's mean label, a text as its 100 most telling words, and pixels
    or an encoder's features as 16 principal components.
    """

    @classmethod
    def plan(cls, config: BoostingConfig, task: Task) -> Plan:
        learner = BoostingLearner(task, rounds=config.rounds, leaves=config.leaves, shrinkage=config.shrinkage)
        return {"boosting": [learner]}


@dataclass(frozen=True, kw_only=True)
class AutoConfig(PortfolioConfig):
    time_budget: float = within(600.0, 0, 10**9)
    """Start no model after this many seconds, and stop any network. Reading, encoding and saving come on top."""
    encoder: str | None = None
    """Read photographs or texts with this pretrained encoder, or with none. By default: DINOv2-small or E5-small."""


class Auto(PortfolioMethod[AutoConfig]):
    """Train the candidates that suit the data, and predict with the one that validates best until labels choose.

    The candidates are a linear model, boosted trees, an ERM network and their weighted average. Unlabelled target rows
    add models without the columns that moved, and DivDis's heads. Groups add reweighted models and group DRO, and
    domains add V-REx. Images that no encoder reads get only the networks, to which settings such as steps apply.
    The same seed gives the same run on any number of cores, unless the time budget is reached.

    Validation leaves out whole domains if there are any. Otherwise it takes the later rows of `--time`, or the end of a
    column that the target lies beyond, or random rows. Only in the last case does the average take in the models
    without the moved columns. In a regression, the network's share of it shrinks as far as the network strays further
    from the other models on the target than on the validation rows. The average wins a near tie.

    Trees and linear models learn in the end from all rows, which under `--time` include the latest. Every score on the
    run's own held-out rows comes from copies that learnt from the training rows alone, and is thus a little low. The
    test rows stay unlearnt if the data names them, and in built-in problems, held-out shifts, long tails and nuisances.

    Beside an encoder's features, trees are trained only if there are other columns. Networks train one at a time, so
    more than about six cores gain nothing. An interrupted run starts again, and so does one with other `--steps`. A
    chosen candidate still computes, stores and exports all of the run's models.
    """

    uses: ClassVar[tuple[Need, ...]] = (Need.TARGET,)
    learns_test = True

    @classmethod
    def plan(cls, config: AutoConfig, task: Task) -> Plan:
        data, has_classes = task.data, not task.spec.regression
        has_columns = any(column.kind != "dense" for column in task.columns)

        def estimators(**options: object) -> list[Learner]:
            families = (LinearLearner, BoostingLearner) if has_columns else (LinearLearner,)
            return [] if task.has_pixels else [family(task, **options) for family in families]  # type: ignore[arg-type]

        def network(method: type[Method], **options: object) -> NetworkLearner:
            settings = {name: getattr(config, name) for name in names_of(TrainConfig) if name != "checkpoint"}
            return NetworkLearner(task, method, method.Config(**settings), **options)  # type: ignore[arg-type]

        erm = network(Erm, stops_early=not task.has_pixels)
        if not task.has_pixels:  # it is to be averaged, so its probabilities matter, and it may go on while they gain
            steps = config.steps or 2 * config.total_steps(len(data.train))
            erm = replace(erm, config=replace(erm.config, checkpoint=config.checkpoint, steps=steps))
        linear_and_trees = estimators()
        plan: Plan = {title: [each] for title, each in zip(("linear", "boosting"), linear_and_trees, strict=False)}
        plan["erm"] = [erm]
        if linear_and_trees:
            plan["average"] = [*linear_and_trees, erm]
        for columns in moved_columns(task):
            more = f" and {len(columns) - MOST_NAMED} more" if len(columns) > MOST_NAMED else ""
            plan[f"without {', '.join(columns[:MOST_NAMED])}{more}"] = without = estimators(without=columns)
            if not task.folds.are_shifted:  # then nothing says whether the columns keep their meaning under a shift
                plan["average"] += without
        if task.problem.train.groups() is not None:
            if has_classes and linear_and_trees:
                plan["reweighted"] = estimators(fair=True)
            plan["group-dro"] = [network(GroupDro)]
        if has_classes and data.target is not None:
            plan["divdis"] = [network(DivDis, stops_early=False, plain=erm)]
        if data.train.domain.any():
            plan |= {"vrex": [network(VRex)]} if has_classes else {"group-dro": [network(GroupDro)]}
        return plan

    @classmethod
    def default_encoder(cls, request: DataRequest, notes: list[str]) -> str | None:
        if request.builtin:
            return None
        inputs, spec = request.rows.examples.inputs, request.spec
        if isinstance(inputs, Table):
            typed = {inputs.find(name) for name in (*spec.categorical, *spec.numeric)}
            encoder = TEXT_ENCODER if spec.text or set(text_columns(inputs)) - typed else None
        else:
            encoder = IMAGE_ENCODER if _are_photographs(inputs) else None
        if encoder and not find_spec("transformers"):
            notes.append('A pretrained encoder would do much better here. In the clone, pip install ".[pretrained]".')
            return None
        return encoder


def _are_photographs(inputs: Raw) -> bool:
    """Whether `inputs` are grey or colour images that are too large for a small network to read at their own size."""
    if isinstance(inputs, ImageFiles):
        return max(inputs.usual_size()) > MAX_NATIVE_SIDE and PixelScale.fit(inputs.paths.tolist())[1] <= 3
    shape = inputs.read([0]).shape[1:] if isinstance(inputs, Arrays) else ()
    return len(shape) == 3 and min(shape) in (1, 3) and sorted(shape)[1] > MAX_NATIVE_SIDE
