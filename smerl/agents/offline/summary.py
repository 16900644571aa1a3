"""What is known of a finished offline run without playing an episode."""

from dataclasses import dataclass, field, replace


@dataclass(frozen=True, kw_only=True)
class Candidate:
    settings: str
    """The settings that set this candidate apart from the run's others."""
    share: float
    """The share of the logged episodes that it learned from."""
    logged_return: float
    """The mean return of those episodes."""
    value: float | None
    """The discounted return that its method predicts for it, from the first states of those episodes."""
    gamma: float | None


@dataclass(frozen=True, kw_only=True)
class OfflineSummary:
    transitions: int
    episodes: int
    candidates: list[Candidate]
    random_return: float | None
    """This and `expert_return` are the data set's own reference scores."""
    expert_return: float | None
    warnings: list[str] = field(default_factory=list)

    def __getitem__(self, part: slice) -> "OfflineSummary":
        return replace(self, candidates=self.candidates[part])
