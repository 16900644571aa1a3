"""What `NAME=LEVELS` means for a corruption or an attack, and the worlds that it makes."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch
from torch import Tensor

from smerl.classifiers.candidates import Classifiers
from smerl.classifiers.data.examples import Examples, Prepared, Raw, WorldData
from smerl.classifiers.data.inputs import Inputs
from smerl.classifiers.data.labels import Names
from smerl.classifiers.shifts.attacks import ATTACKS, Attack, Patch, Setting
from smerl.classifiers.shifts.corruptions import OF_IMAGES, OF_TABLES, Changed, change_for, corruptions_of
from smerl.classifiers.shifts.goal import Goal, together
from smerl.classifiers.shifts.space import InputSpace
from smerl.errors import InputError, unknown
from smerl.settings import levels_of, updated

EVERY_CORRUPTION = "corruptions"
LABEL_SHIFT, RATIOS, MOST_RATIO = "label-shift", (1, 10, 100), 10**6
STRESSES = tuple(dict.fromkeys([EVERY_CORRUPTION, *OF_IMAGES, *OF_TABLES, *ATTACKS, LABEL_SHIFT]))
SEVERITIES = (1, 2, 3, 4, 5)
ATTACKED_PROBES = 128


@dataclass(frozen=True)
class Stress:
    name: str
    levels: tuple[float, ...]
    attack: Attack | None = None

    def unit(self, space: InputSpace) -> str:
        if not self.attack:
            return "ratio of the classes' weights" if self.name == LABEL_SHIFT else "severity"
        usual = asdict(type(self.attack)())
        given = [f"{name}={value}" for name, value in asdict(self.attack).items() if value != usual[name]]
        return ", ".join([self.attack.unit(space), *given])


def read_stresses(shifts: Mapping[str, Any], options: Mapping[str, Mapping[str, Any]]) -> list[Stress]:
    """Those among `shifts`, with their levels and options checked."""
    for name in options:
        if name not in ATTACKS or name not in shifts:
            cause = "was not asked for" if name in ATTACKS else "takes none: only attacks do"
            raise InputError(f"There is an option for the shift {name!r}, which {cause}.")
    found = []
    for name, given in ((name, given) for name, given in shifts.items() if name in STRESSES):
        if name == LABEL_SHIFT:
            found.append(Stress(name, levels_of(name, given, RATIOS, MOST_RATIO, least=1 / MOST_RATIO)))
            continue
        attack = updated(ATTACKS[name](), options.get(name, {}), f"option of {name}") if name in ATTACKS else None
        usual, most = (attack.levels, attack.most) if attack else (SEVERITIES, max(SEVERITIES))
        found.append(Stress(name, levels_of(name, given, usual, most, whole=not attack), attack))
    return found


def fitted(stresses: list[Stress], space: InputSpace) -> list[Stress]:
    """Refuses those that cannot act on these inputs, and spells out `corruptions`."""
    corruptions, found = corruptions_of(space), {}
    attacks = [name for name, kind in ATTACKS.items() if space.movable and (space.images or kind is not Patch)]
    offered = [EVERY_CORRUPTION] * bool(corruptions) + corruptions + attacks + [LABEL_SHIFT]
    for stress in stresses:
        if stress.name not in offered:
            raise InputError(
                f"The shift {stress.name!r} has nothing to act on in this run's inputs. "
                f"Choose from: {', '.join(offered)}."
            )
        for name in corruptions if stress.name == EVERY_CORRUPTION else [stress.name]:
            if stress.name == name or name not in found:
                found[name] = replace(stress, name=name)
    return list(found.values())


def _with_inputs(examples: Examples, inputs: Inputs) -> Examples:
    return replace(examples, inputs=Prepared(inputs, examples.inputs))


def corrupted(world: WorldData, name: str, severity: int, space: InputSpace, seed: int) -> WorldData:
    probe, score = space.read(world.probe.inputs), space.read(world.score.inputs)
    change = change_for(name, severity, space, score)
    return WorldData(
        _with_inputs(world.probe, Changed(probe, change, [seed, 0])),
        _with_inputs(world.score, Changed(score, change, [seed, 1])),
    )


def corrupted_target(examples: Examples, wanted: str, space: InputSpace) -> Raw:
    """`wanted` is NAME=SEVERITY."""
    name, _, severity = (part.strip() for part in wanted.partition("="))
    if name not in corruptions_of(space):
        raise unknown("corruption of these inputs", name, corruptions_of(space))
    if severity not in map(str, SEVERITIES):
        raise InputError(f"--target-corruption needs a severity from 1 to 5, as in {name}=3, not {wanted!r}.")
    clean = space.read(examples.inputs)
    return Prepared(Changed(clean, change_for(name, int(severity), space, clean), [0, 2]), examples.inputs)


def target_of(attack: Attack, classes: list[str]) -> int | None:
    if attack.target is None:
        return None
    if (place := int(Names.of([attack.target]).among(classes).codes[0])) not in range(len(classes)):
        raise unknown("class", attack.target, classes)
    return place


def attacked(world: WorldData, attack: Attack, level: float, victim: Classifiers, seed: int) -> WorldData:
    """Some of its rows, the same at every level and for every run. Several heads are attacked as their mean."""
    space = InputSpace(victim.preparation)
    network = space.through(victim.adapted_to(world.score.inputs, reused=True).network.eval())

    def labels(examples: Examples) -> Tensor:
        return torch.tensor(examples.labels.among(victim.names).codes, device=victim.device) % len(victim.names)

    probe, score = world.probe.some(ATTACKED_PROBES, seed), world.score.some(attack.rows, seed)
    if not level:
        return WorldData(probe, score)
    goal = Goal(lambda x: together(network(x)[list(victim.heads)]), target_of(attack, victim.names))
    generator = torch.Generator().manual_seed(seed)
    setting = Setting(goal, space, level, generator, space.read(world.probe.inputs), labels(world.probe))
    attacker = attack.attacker(setting)
    score, probe = (_with_inputs(own, attacker(space.read(own.inputs), labels(own))) for own in (score, probe))
    return WorldData(probe, score)
