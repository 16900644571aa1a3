"""The built-in methods whose training has changed, so that runs from before and after never count as one method's."""

REVISIONS = {
    **dict.fromkeys(["dann", "fishr", "focal", "jtt", "ldam", "pseudo-label"], 2),
    **dict.fromkeys(["bc", "cql", "iql", "iql-mixture", "offline-td3", "td3-bc"], 2),
    **dict.fromkeys(["rarl", "sac-latent", "smerl"], 2),
}
"""Raise a method's number when the same command comes to train another model. A method that is not here is at 1."""
EVERY_METHOD = "*"
REVISED_ON_TASK = {
    "smerl/PointGoal-v0": ["sac-diayn"],
    "smerl/HalfCheetahGoal-v0": ["sac-diayn"],
    "smerl/HopperVelocity-v0": [EVERY_METHOD],
    "smerl/Walker2dVelocity-v0": [EVERY_METHOD],
}
"""The online methods whose defaults have changed on one task. Each mention adds 1 to their revision there."""
UNCHANGED = {("sac-latent", "smerl/PointGoal-v0")}
"""The tasks on which a revised method trains as it first did."""
FIRST = "revision 1"


def revision_of(method: str, task: str = "") -> int:
    """A user's method has a fingerprint of its code instead, and stays at 1."""
    changes = [name for name in REVISED_ON_TASK.get(task, []) if name in (method, EVERY_METHOD)]
    return 1 if ":" in method or (method, task) in UNCHANGED else REVISIONS.get(method, 1) + len(changes)


def revision_fingerprints(method: str, task: str = "", first: bool = False) -> dict[str, str]:
    """The fingerprint that a new run of `method` records or, with `first`, that of a run which recorded none."""
    revision = revision_of(method, task)
    return {"method": FIRST if first else f"revision {revision}"} if revision > 1 else {}
