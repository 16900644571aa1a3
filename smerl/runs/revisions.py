"""The built-in methods whose training has changed, so that runs from before and after never count as one method's."""

REVISIONS = {
    **dict.fromkeys(["dann", "fishr", "focal", "jtt", "ldam", "pseudo-label"], 2),
    **dict.fromkeys(["bc", "cql", "iql", "iql-mixture", "offline-td3", "td3-bc"], 2),
    **dict.fromkeys(["rarl", "sac-diayn", "smerl"], 2),
}
"""Raise a method's number when the same command comes to train another model. A method that is not here is at 1."""
TASK_REVISIONS = {"smerl/HopperVelocity-v0": 2, "smerl/Walker2dVelocity-v0": 2}
"""The tasks whose shared defaults have changed, which revises every built-in online method there."""
FIRST = "revision 1"


def revision_fingerprints(method: str, task: str = "", first: bool = False) -> dict[str, str]:
    """The fingerprint that a new run of `method` records or, with `first`, that of a run which recorded none."""
    of_task = 1 if ":" in method else TASK_REVISIONS.get(task, 1)
    revision = REVISIONS.get(method, 1) + of_task - 1
    return {"method": FIRST if first else f"revision {revision}"} if revision > 1 else {}
