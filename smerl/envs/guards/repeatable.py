"""Making an environment repeat itself although it has randomness or a memory that `reset(seed=…)` does not reach."""

import operator
import random
import sys
import zlib
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from types import CodeType, FunctionType
from typing import Any, cast

import gymnasium as gym
import numpy as np

from smerl.envs.guards.guarded import layers

LIBRARIES = {*sys.stdlib_module_names, "gymnasium", "mujoco", "numpy", "smerl", "stable_baselines3", "torch"}
"""The packages whose objects hold none of a task's state."""
DEPTH = 5
MOST_ITEMS = 100
MOST_NUMBERS = 1_000_000


def _derived_seed(seed: int, name: str) -> int:
    """A seed for `name` that is unrelated to the stream that the environment itself draws from `seed`."""
    return int(np.random.SeedSequence(seed, spawn_key=[zlib.crc32(name.encode())]).generate_state(1)[0])


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed Python's, NumPy's and torch's global generators, and new unseeded NumPy ones. All are put back after."""
    generators = [random, np.random, *([sys.modules["torch"].default_generator] if "torch" in sys.modules else [])]
    source: Any = np.random.bit_generator
    with ExitStack() as stack:
        for number, generator in enumerate(generators):
            _seed(generator, _derived_seed(seed, f"global {number}"), stack)
        stack.callback(setattr, source, "randbits", source.randbits)
        source.randbits = random.getrandbits  # where SeedSequence(None) finds its entropy
        yield


@contextmanager
def seeded(env: gym.Env, seed: int) -> Iterator[None]:
    """Seed the global generators and those that `env` holds. All are put back after."""
    with ExitStack() as stack:
        seed_generators(env, seed, stack)  # first, since a generator that is made on first use draws on the globals
        stack.enter_context(seeded_globals(seed))
        yield


def seed_generators(env: gym.Env, seed: int, stack: ExitStack | None = None) -> None:
    """Seed the generators that `env` holds. Closing `stack` puts their states back."""
    variables = [("np_random", env.unwrapped.np_random)]
    for _, namespace in namespaces_of(env):
        variables += [(name, item) for name, value in namespace.items() for item in [value, *_items(value)]]
    # A seed follows from the variable's name, so that a generator that appears later changes no other's.
    uses: Counter[str] = Counter()
    for name, generator in variables:
        if _is_generator(generator):
            uses[name] += 1
            _seed(generator, _derived_seed(seed, f"{name} {uses[name]}"), stack or ExitStack())


def _is_generator(value: Any) -> bool:
    kinds: tuple[type, ...] = (np.random.Generator, np.random.RandomState, random.Random, gym.spaces.Box)
    kinds += (gym.spaces.Discrete, *([sys.modules["torch"].Generator] if "torch" in sys.modules else []))
    return isinstance(value, kinds) and not isinstance(value, random.SystemRandom)


def _seed(generator: Any, seed: int, stack: ExitStack) -> None:
    if isinstance(generator, gym.Space):
        generator = generator.np_random
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        stack.callback(setattr, bits, "state", bits.state)
        bits.state = type(bits)(seed).state
    elif hasattr(generator, "getstate"):
        stack.callback(generator.setstate, generator.getstate())
        generator.seed(seed)
    else:
        stack.callback(generator.set_state, generator.get_state())
        getattr(generator, "manual_seed", generator.seed)(seed)


class Memory:
    """The numbers, arrays, deques and dicts of numbers that an environment's own code can reach, as they are now.

    With `collections`, it also takes in lists, sets and other dicts of data.
    """

    def __init__(self, env: gym.Env, collections: bool = False) -> None:
        self._covers = lambda value: is_plain_data(value) or (collections and _is_collection(value))
        namespaces = [(owner, namespace) for owner, namespace in namespaces_of(env) if owner is not None]
        self._saved = [
            (owner, name, value, copy(value))
            for owner, namespace in namespaces
            for name, value in namespace.items()
            if self._covers(value) and not name.startswith("__") and name != "_np_random_seed"
        ]
        self._class_defaults = [  # `self.count += 1` hides the class's `count = 0`
            (namespace, name)
            for owner, namespace in namespaces
            if namespace is getattr(owner, "__dict__", None)
            for name, value in vars(type(owner)).items()
            if isinstance(value, int | float) and name not in namespace
        ]

    def restore(self) -> None:
        """Put the saved values back."""
        for namespace, name in self._class_defaults:
            cast(dict, namespace).pop(name, None)
        for owner, name, value, content in self._saved:
            if isinstance(value, list | set | dict) and not _is_collection(value):
                continue  # it has come to hold more than data
            if isinstance(value, deque | list):
                value.clear()
                value.extend(content)
            elif isinstance(value, dict | set):
                value.clear()
                value.update(content)
            elif isinstance(value, np.ndarray) and value.flags.writeable:
                value[...] = content
            now = getattr(owner, name, value)
            if now is not value and self._covers(now):  # a window or a connection that has been opened stays open
                (setattr if isinstance(owner, type) else object.__setattr__)(owner, name, value)  # it may be frozen

    def complete_logs(self, restored: "Memory") -> None:
        """Give each list that has only grown since `restored` what it held in this memory, and then its new items."""
        starts = {id(value): content for *_, value, content in restored._saved if isinstance(value, list)}
        for *_, value, content in self._saved:
            start = starts.pop(id(value), None)
            if start is not None and len(start) <= len(value) and all(map(operator.is_, start, value)):
                value[: len(start)] = content


def _is_collection(value: Any) -> bool:
    if not isinstance(value, list | set | dict) or len(value) > MOST_NUMBERS:
        return False
    data = int | float | str | np.generic | np.ndarray | tuple | list | dict
    return all(isinstance(item, data) for item in (value.values() if isinstance(value, dict) else value))


def is_plain_data(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.size <= MOST_NUMBERS
    if isinstance(value, dict):
        return 0 < len(value) <= MOST_ITEMS and all(isinstance(x, int | float | np.generic) for x in value.values())
    return value is None or isinstance(value, int | float | np.generic | deque)


def _belongs_to_task(definition: type | FunctionType, package: str) -> bool:
    """Whether `definition` is from the user's files, or from `package`, which defines the environment."""
    module = str(definition.__module__).partition(".")[0]
    if module in LIBRARIES:
        return definition.__name__ == "RunningMeanStd"  # a task's own normaliser may use Gymnasium's or SB3's
    return module == package or "-packages" not in (getattr(sys.modules.get(module), "__file__", None) or "")


def _items(value: Any) -> list[Any]:
    if isinstance(value, list | tuple | dict) and len(value) <= MOST_ITEMS:
        return list(value.values() if isinstance(value, dict) else value)
    return []


def _names_in(code: CodeType) -> list[str]:
    inner = [name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names_in(constant)]
    return [*code.co_names, *inner]


def namespaces_of(env: gym.Env) -> Iterator[tuple[Any, Mapping[str, Any]]]:
    """The variables that the task's own code can reach, each set with its owner if it has one.

    They are the attributes of its objects and their classes, and the outer variables that its functions name.
    """
    stack = list(layers(env))
    # A library's wrapper, such as one that numbers the episodes that it records, is no part of the task.
    package = type(stack[-1]).__module__.partition(".")[0]
    waiting: deque[tuple[Any, int]] = deque((layer, 0) for layer in stack)
    seen = set(map(id, stack))
    while waiting:
        value, depth = waiting.popleft()
        namespaces: list[tuple[Any, Mapping[str, Any]]] = []
        if isinstance(value, FunctionType):
            if _belongs_to_task(value, package):
                names = [name for name in _names_in(value.__code__) if name in value.__globals__]
                namespaces = [(sys.modules.get(value.__module__), {name: value.__globals__[name] for name in names})]
                with suppress(ValueError):  # a variable that has no value yet
                    namespaces.append((None, {str(i): x.cell_contents for i, x in enumerate(value.__closure__ or ())}))
        elif isinstance(value, type):
            namespaces = [(kind, vars(kind)) for kind in value.__mro__ if _belongs_to_task(kind, package)]
        elif _belongs_to_task(type(value), package):
            namespaces = [(value, getattr(value, "__dict__", {})), (None, {"class": type(value)})]
        yield from namespaces
        reached = [x for _, namespace in namespaces for x in namespace.values()]
        if depth == 0 and not namespaces:  # a library's layer may hold the task's functions or its `Task`
            reached = list(vars(value).values())
        for inner in reached + [item for x in reached for item in _items(x)] if depth < DEPTH else []:
            if id(inner) not in seen and not is_plain_data(inner):
                seen.add(id(inner))
                waiting.append((inner, depth + 1))
