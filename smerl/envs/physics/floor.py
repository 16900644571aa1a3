"""The ground of a scene: where its surface lies, and how the robot's geoms meet it."""

import math
from typing import Any, NamedTuple

import mujoco
import numpy as np

from smerl.envs.physics.anatomy import disabled, posed, robot_bodies, robot_root
from smerl.envs.physics.models import OBSTACLE, TERRAIN

_UP = np.array([0.0, 0.0, 1.0])
_FLAT_TYPES = int(mujoco.mjtGeom.mjGEOM_PLANE), int(mujoco.mjtGeom.mjGEOM_BOX), int(mujoco.mjtGeom.mjGEOM_CYLINDER)
_FAR_ABOVE, _LEAST_HEADROOM, _STRIDE = 1000.0, 0.2, 0.05  # metres
_MOST_STRIDES = 2000


class Spot(NamedTuple):
    """A point on the ground."""

    position: np.ndarray
    normal: np.ndarray
    """The normal points straight up, unless the surface is flat and tilted."""
    geom: int
    """The ground's geom, or -1 where there is no ground."""
    flat: bool


def masks_meet(model: mujoco.MjModel, first: Any, second: Any) -> np.ndarray:
    """Whether `contype` and `conaffinity` let each of the `first` geoms collide with each of the `second`."""
    types, affinities = model.geom_contype, model.geom_conaffinity
    return (types[first, None] & affinities[second]) | (affinities[first, None] & types[second]) != 0


def has_contacts(model: mujoco.MjModel) -> bool:
    return not disabled(model, "contact", "constraint")


def has_friction(model: mujoco.MjModel) -> bool:
    """Whether any contact that the model allows has friction."""
    if not has_contacts(model):
        return False
    if (model.pair_dim > 1).any() or (model.flex_contype | model.flex_conaffinity).any():
        return True
    geoms = np.flatnonzero(model.geom_contype | model.geom_conaffinity)
    bodies, priority = model.geom_bodyid[geoms], model.geom_priority[geoms]
    links = np.where(model.body_treeid[bodies] >= 0, model.body_weldid[bodies], 0)
    meet = masks_meet(model, geoms, geoms) & (links[:, None] != links)
    return bool((meet & (model.geom_condim[geoms, None] > 1) & (priority[:, None] >= priority)).any())


class Floor:
    """The fixed geoms that the robot collides with or, if there are none, the planes that are drawn.

    It edits `model` for its own use, so give it one that nothing else needs.
    """

    def __init__(self, model: mujoco.MjModel) -> None:
        self.model = model
        self.robot_geoms = np.flatnonzero(robot_bodies(model)[model.geom_bodyid])
        added = [model.geom(geom).name.startswith((OBSTACLE, TERRAIN)) for geom in range(model.ngeom)]
        self.fixed = (model.body_treeid[model.geom_bodyid] < 0) & ~np.array(added, bool)
        self.solid = np.asarray(masks_meet(model, np.arange(model.ngeom), self.robot_geoms).any(axis=1))
        self.solid[model.pair_geom1] = self.solid[model.pair_geom2] = True
        self.solid &= self.fixed

        planes = model.geom_type == int(mujoco.mjtGeom.mjGEOM_PLANE)
        # Rays pass through other groups and through what is transparent, and they end where a plane's drawing does.
        model.geom_group[:] = ~(self.solid if self.solid.any() else self.fixed & planes)
        model.geom_rgba[:, 3], model.geom_matid[:], model.geom_size[planes, :2] = 1, -1, 0
        self._data = posed(model, model.qpos0)

        centre = self._data.subtree_com[robot_root(model)]
        under_robot = self._below(centre + 0.01 * _UP) or self._below(centre + _FAR_ABOVE * _UP)
        self.start = under_robot or self._level(centre, 0)
        self._headroom = max(centre[2] - self.start.position[2], _LEAST_HEADROOM)

    def _below(self, point: np.ndarray) -> Spot | None:
        geom, normal, first_group = np.zeros(1, np.int32), np.zeros(3), np.eye(6, dtype=np.uint8)[0]
        distance = mujoco.mj_ray(self.model, self._data, point, -_UP, first_group, True, -1, geom, normal)
        if distance < 0:
            return None
        flat = bool(self.model.geom_type[geom[0]] in _FLAT_TYPES and normal[2] > 0)
        height = round(point[2] - distance, 9)  # so that a floor at zero is exactly there
        return Spot(np.array([point[0], point[1], height]), normal if flat else _UP, int(geom[0]), flat)

    @staticmethod
    def _level(point: np.ndarray, height: float) -> Spot:
        return Spot(np.array([point[0], point[1], height], float), _UP, -1, True)

    def walk(self, start: Spot, x: float, y: float) -> list[Spot]:
        """The ground from `start` to (x, y), followed in short strides so as to pass under whatever is overhead."""
        strides = min(math.ceil(math.dist(start.position[:2], (x, y)) / _STRIDE) + 1, _MOST_STRIDES)
        spots = [start]
        for point in np.linspace(start.position[:2], (x, y), strides + 1)[1:]:
            height = spots[-1].position[2]
            spots.append(self._below(np.append(point, height + self._headroom)) or self._level(point, height))
        return spots

    def at(self, x: float, y: float) -> Spot:
        return self.walk(self.start, x, y)[-1]

    def solid_geom(self, spot: Spot) -> int | None:
        """The geom that bears the robot at `spot` or, where there is no ground, at its start."""
        geom = spot.geom if spot.geom >= 0 else self.start.geom
        return geom if geom >= 0 and self.solid[geom] else None

    def surface(self, spot: Spot) -> dict[str, Any]:
        """Contact attributes for a geom that continues the floor at `spot`."""
        model, floor = self.model, self.solid_geom(spot)
        colliding = self.robot_geoms[(model.geom_contype | model.geom_conaffinity)[self.robot_geoms] != 0]
        geoms = colliding if colliding.size else self.robot_geoms
        roughest = model.geom_friction[geoms].max(axis=0, initial=0)
        takes_larger = model.opt.fricmix == int(mujoco.mjtFricMix.mjFRICMIX_MAX)
        # A contact takes the larger friction of its geoms, by default. With none here, it is the robot's.
        friction = np.zeros(3) if takes_larger else roughest
        lowest_priority = int(model.geom_priority[geoms].min(initial=0))
        if floor is None:
            plain = mujoco.MjSpec().default.geom
            softness = {"solref": plain.solref.copy(), "solimp": plain.solimp.copy(), "margin": 0.0, "gap": 0.0}
            return {**softness, "condim": 3, "priority": lowest_priority, "friction": friction}
        names = ("solref", "solimp", "margin", "gap", "condim", "priority", "friction")
        surface = {name: getattr(model, f"geom_{name}")[floor] for name in names}
        prevails = surface["priority"] > lowest_priority or surface["friction"][0] > roughest[0]
        floor_decides = prevails or not takes_larger
        return surface if floor_decides else surface | {"friction": friction}

    def pairs(self, spot: Spot) -> dict[str, dict[str, Any]]:
        """The attributes of the explicit pair through which each moving geom meets the ground, by the geom's name."""
        model, pairs = self.model, {}
        moving = model.body_treeid[model.geom_bodyid] >= 0
        for pair, geoms in enumerate(zip(model.pair_geom1, model.pair_geom2, strict=True)):
            ground, other = geoms[::-1] if moving[geoms[0]] else geoms
            name = model.geom(other).name
            if self.fixed[ground] and moving[other] and (name not in pairs or ground == self.solid_geom(spot)):
                names = ("solref", "solreffriction", "solimp", "margin", "gap", "adhesion", "friction")
                pairs[name] = {key: getattr(model, f"pair_{key}")[pair] for key in names}
                pairs[name]["condim"] = model.pair_dim[pair]
        return pairs
