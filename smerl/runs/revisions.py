"""The built-in methods whose training has changed, so that runs from before and after never count as one method's."""

REVISIONS = {"dann": 2, "fishr": 2, "focal": 2, "jtt": 2, "ldam": 2, "pseudo-label": 2}
"""Raise a method's number when the same settings come to train another model. A method that is not here is at 1."""
REVISIONS |= dict.fromkeys(["bc", "cql", "iql", "iql-mixture", "offline-td3", "td3-bc"], 2)
FIRST = "revision 1"


def revision_fingerprints(method: str, first: bool = False) -> dict[str, str]:
    """The fingerprint that a new run of `method` records or, with `first`, that of a run which recorded none."""
    return {"method": FIRST if first else f"revision {REVISIONS[method]}"} if method in REVISIONS else {}
