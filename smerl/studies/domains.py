"""What a study must read its data to know: which domains there are, to hold out or to leave out in turn."""

from collections.abc import Mapping
from typing import Any

from smerl.classifiers.data.request import DataRequest
from smerl.classifiers.data.spec import DataSpec
from smerl.classifiers.method import Need
from smerl.errors import InputError
from smerl.registry import METHODS
from smerl.runs.checksums import digest
from smerl.runs.record import Kind
from smerl.settings import names_of

MOST_DOMAINS = 100


def holding_out(settings: dict[str, Any], domain: str) -> dict[str, Any]:
    name = {"name": f"{settings['name']} hold_out={domain}"} if settings.get("name") else {}
    return settings | {"hold_out": (domain,)} | name


class Domains:
    def __init__(self) -> None:
        self._known: dict[str, list[str]] = {}

    def to_hold_out(self, method: str, data: Any, settings: Mapping[str, Any]) -> list[str]:
        if "hold_out" in settings:
            raise InputError("rotate holds out each domain in turn, so give no hold_out.")
        return self._of(method, data, {**settings, "hold_out": ()}, "rotate", every=True)

    def to_leave_out(self, method: str, data: Any, settings: Mapping[str, Any]) -> list[str]:
        domains = self._of(method, data, settings, "Leaving one domain out")
        if len(domains) < 3 and Need.DOMAINS in METHODS[method].needs:
            raise InputError(
                f"{method} needs two training domains, and leaving out one of {' and '.join(domains)} leaves one. "
                'Use decide = "validation" or "labels".'
            )
        return domains

    def _of(self, method: str, data: Any, settings: Mapping[str, Any], purpose: str, every: bool = False) -> list[str]:
        """The training domains; with `every`, also those that the split keeps out of training."""
        if data is None or METHODS[method].kind is not Kind.SUPERVISED:
            raise InputError(f"{purpose} is for classifiers.")
        flags = {name: value for name, value in settings.items() if name in names_of(DataSpec)}
        if (key := digest([data, flags, every])) not in self._known:
            problem = DataRequest(data, flags).load()[0]
            parts = [problem.train, problem.validation, problem.test] if every else [problem.train]
            self._known[key] = list(dict.fromkeys(name for part in parts for name in part.domains()))
        if len(domains := self._known[key]) < 2:
            raise InputError(f"{purpose} needs {Need.DOMAINS.value}.")
        if len(domains) > MOST_DOMAINS:
            raise InputError(f"{purpose} takes up to {MOST_DOMAINS} domains, and there are {len(domains):,}.")
        return domains
