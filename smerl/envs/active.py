"""Shifts at work on some robots: their states, random streams and counts of episodes."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from smerl.envs.shifts.base import Draw, Reading, Shift, Step, World, parts, uses


class ActiveShifts:
    """The running state of a shift's parts, for the wrapper's one robot or the batched simulator's many."""

    def __init__(self, shift: Shift, world: World, robots: int) -> None:
        self.shifts = parts(shift)
        self.world = world
        for part in self.shifts:
            part.check_world(world)
        self.episodes = np.zeros(robots, np.int64)
        """The number of each robot's next episode."""
        self.streams = [[part.stream(None) for _ in range(robots)] for part in self.shifts]
        self.states = [np.stack([part.start_in(world, 0, part.stream(0))] * robots) for part in self.shifts]
        self.sensing = [index for index, part in enumerate(self.shifts) if uses(part, "sense")]
        self._acting = [index for index, part in enumerate(self.shifts) if uses(part, "act")]

    def seed(self, robot: int, seed: int) -> None:
        for shift, streams in zip(self.shifts, self.streams, strict=True):
            streams[robot] = shift.stream(seed)

    def restart(self, robot: int) -> None:
        episode = int(self.episodes[robot])
        for index, shift in enumerate(self.shifts):
            state = np.asarray(shift.start_in(self.world, episode, self.streams[index][robot]))
            states = self.states[index]
            if len(states) == 1 and (state.shape, state.dtype) != (states.shape[1:], states.dtype):
                self.states[index] = state[None]  # a lone robot's state need not keep its shape
            else:
                states[robot] = state
        self.episodes[robot] = episode + 1

    def act(self, step: Step, resting: np.ndarray) -> None:
        step.world = self.world
        for index in self._acting:
            step.draw = partial(_draw, self.streams[index], resting)
            self.shifts[index].act(step, self.states[index])

    def sense(self, observations: np.ndarray, time: np.ndarray, robots: np.ndarray) -> np.ndarray:
        """Shift what `robots` see. The arguments have a row for every robot, and the result for those alone."""
        seen = observations[robots].reshape(len(robots), -1)
        for index in self.sensing:
            state = self.states[index][robots]
            streams = [self.streams[index][robot] for robot in robots]
            draw = partial(_draw, streams, np.zeros(len(robots), bool))
            self.shifts[index].sense(Reading(self.world, time[robots], seen, draw), state)
            self.states[index][robots] = state
        return seen.reshape(len(robots), *observations.shape[1:])


def _draw(streams: Sequence[np.random.Generator], resting: np.ndarray, draw: Draw) -> np.ndarray:
    # A robot between episodes takes no step, so its stream must not move.
    spare = np.random.default_rng(0) if resting.any() else streams[0]
    return np.array([draw(spare if rests else stream) for stream, rests in zip(streams, resting, strict=True)])
