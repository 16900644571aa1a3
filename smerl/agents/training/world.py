"""The world that a run trains in, from its shifts' names and levels."""

from smerl.agents.config import AgentConfig
from smerl.envs.making import make_env
from smerl.envs.shift import Shift
from smerl.envs.sweeps.choosing import choose_sweeps
from smerl.errors import InputError


def levels_of(task: str, config: AgentConfig) -> dict[str, tuple[float, Shift]]:
    """Each named shift's one level, and the shift at that level. In order of name, so that they make one world."""
    if config.shifts is None and config.shift_options is None:
        return {}
    with make_env(task) as env:
        sweeps = choose_sweeps(env, {} if config.shifts is None else config.shifts, config.shift_options)
    for name, options in (config.shift_options or {}).items():
        for key in options.keys() & {"start_episode", "drift_episodes"}:
            raise InputError(f"Training takes place in one world, so {name}.{key} is for evaluation only.")
    for name, sweep in sweeps.items():
        if len(sweep.levels) != 1:
            raise InputError(
                f"Training takes place in one world: give {name} exactly one level. "
                "To draw levels from a range, give its other end as the shift option drawn_from."
            )
    return {name: (sweep.levels[0], sweep.at(sweep.levels[0])) for name, sweep in sorted(sweeps.items())}


def world_name(config: AgentConfig) -> str:
    """As in obstacle@0.2+push@100. Empty without shifts."""
    terms = ((*name.partition("+"), level) for name, level in (config.shifts or {}).items())
    return "+".join(f"{swept}@{level:.12g}{plus}{held}" for swept, plus, held, level in terms)
