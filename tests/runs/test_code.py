from smerl.classifiers.method import Method, Need
from smerl.harness.shift_requests import Level
from smerl.runs import code
from smerl.runs.checksums import digest


class UsersMethod(Method):
    needs = (Need.TARGET,)
    level = Level("size")

    def loss(self, batch):
        return digest(Level("depth"))


def test_a_fingerprint_survives_smerls_classes_moving_but_not_an_edit(monkeypatch):
    before = code.code_fingerprint(UsersMethod)
    for moved in (Method, Need, Level, digest):
        monkeypatch.setattr(moved, "__module__", "smerl.elsewhere")
    monkeypatch.setattr(code, "_FIRST_SEEN", {})  # as in a new process
    assert code.code_fingerprint(UsersMethod) == before
    monkeypatch.setattr(UsersMethod, "level", Level("width"))
    assert code.code_fingerprint(UsersMethod) != before
