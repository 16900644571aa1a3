"""The shifts that a user asks for in evaluating a classifier, each at several levels."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from smerl.classifiers.data.examples import Examples, Prepared, Raw
from smerl.classifiers.shifts.attacks import Attack
from smerl.classifiers.shifts.base import Changed, ClassifierShift
from smerl.classifiers.shifts.corruptions import Corruption
from smerl.classifiers.shifts.space import InputSpace
from smerl.errors import InputError, unknown
from smerl.harness.shift_requests import build_shift, level_of, read_requests, shift_names, user_shifts
from smerl.registry import CLASSIFIER_SHIFTS

EVERY_CORRUPTION = "corruptions"
STRESSES = (EVERY_CORRUPTION, *CLASSIFIER_SHIFTS)


@dataclass(frozen=True)
class Stress:
    """One shift of a classifier's data at several levels."""

    name: str
    """What results call it, such as blur or blur+label-shift@10."""
    shifts: Mapping[float, ClassifierShift]
    """The shift at each level."""
    fixed: Mapping[str, ClassifierShift]
    """Further shifts by name, which come first and are the same at every level."""

    @property
    def first(self) -> ClassifierShift:
        """The shift at its first level, which stands for all wherever the level does not matter."""
        return next(iter(self.shifts.values()))

    @property
    def attack(self) -> Attack | None:
        return self.first if isinstance(self.first, Attack) else None

    @property
    def parts(self) -> dict[str, ClassifierShift]:
        """The swept shift and the fixed ones, by name."""
        return {shift_names([self.name])[0]: self.first, **self.fixed}


def is_stress(label: str) -> bool:
    """Whether `label` sweeps a built-in shift or one of the user's, and not one that the data set brings."""
    swept = shift_names([label])[0]
    return swept in STRESSES or bool(user_shifts([swept]))


def read_stresses(shifts: Mapping[str, Any], options: Mapping[str, Mapping[str, Any]]) -> list[Stress]:
    """The stresses that `shifts` asks for, with their levels and `options` checked."""
    stresses = []
    for request in read_requests(shifts, options):
        name = request.name
        shift_class = Corruption if name == EVERY_CORRUPTION else CLASSIFIER_SHIFTS[name]
        levels = request.levels_or(level_of(shift_class).defaults)
        swept = {level: build_shift(shift_class, name, level, options.get(name, {})) for level in levels}
        fixed = {
            other: build_shift(CLASSIFIER_SHIFTS[other], other, level, options.get(other, {}))
            for other, level in request.fixed
        }
        if any(isinstance(shift, Attack) for shift in fixed.values()):
            raise InputError(f"An attack must be the shift that is swept, as in pgd+blur@3, not {request.label!r}.")
        stresses.append(Stress(request.label, swept, fixed))
    return stresses


def check_for_regression(stresses: Iterable[Stress]) -> None:
    """Refuse the shifts that need classes."""
    if names := [name for stress in stresses for name, shift in stress.parts.items() if shift.needs_classes]:
        raise InputError(f"{names[0]} is for classes. A regression has corruptions, and shifts of your own.")


def _corruptions_of(space: InputSpace) -> list[str]:
    return [name for name, shift in CLASSIFIER_SHIFTS.items() if issubclass(shift, Corruption) and shift.acts_on(space)]


def fitted_to(space: InputSpace, stresses: Iterable[Stress]) -> list[Stress]:
    """Spell out `corruptions`, and refuse a shift that cannot act on these inputs."""
    corruptions = _corruptions_of(space)
    by_name: dict[str, Stress] = {}
    for stress in stresses:
        for name, shift in stress.parts.items():
            if not (corruptions if name == EVERY_CORRUPTION else shift.acts_on(space)):
                offered = [EVERY_CORRUPTION] if corruptions else []
                offered += [other for other, shift_class in CLASSIFIER_SHIFTS.items() if shift_class.acts_on(space)]
                raise InputError(
                    f"The shift {name!r} has nothing to act on in this run's inputs. Choose from: {', '.join(offered)}."
                )
        if EVERY_CORRUPTION not in stress.parts:
            by_name[stress.name] = stress
            continue
        for name in corruptions:
            label = name + stress.name.removeprefix(EVERY_CORRUPTION)
            shifts = {level: CLASSIFIER_SHIFTS[name](severity=int(level)) for level in stress.shifts}
            by_name.setdefault(label, replace(stress, name=label, shifts=shifts))
    return list(by_name.values())


def corrupted_target(examples: Examples, request: str, space: InputSpace) -> Raw:
    """The inputs of `examples` under the corruption in `request`, which is written NAME=SEVERITY."""
    name, _, severity = (part.strip() for part in request.partition("="))
    if name not in _corruptions_of(space):
        raise unknown("corruption of these inputs", name, _corruptions_of(space))
    if severity not in map(str, Corruption.LEVEL.defaults):
        raise InputError(f"--target-corruption needs a severity from 1 to 5, as in {name}=3, not {request!r}.")
    clean = space.read(examples.inputs)
    change = CLASSIFIER_SHIFTS[name](severity=int(severity)).change(space, clean)
    return Prepared(Changed(clean, change, [0, 2]), examples.inputs)
