import datetime

import pytest

import plimsoll
from plimsoll import Plimsoll, assure

POLICY = """version = 1
[class.files]
floor = "container"
backends = ["container"]
require_acceptance = true
memory = "256MiB"
"""


def test_a_class_is_accepted_run_logged_and_verified(need, tmp_path):
    need("container")
    path = tmp_path / "policy.toml"
    path.write_text(POLICY)
    policy = assure.check_policy(path)
    assert [(one.name, one.floor) for one in policy.classes] == [("files", "container")]
    sandbox = Plimsoll("process", policy=path)
    with pytest.raises(plimsoll.NotAcceptedError):
        sandbox.run(["true"], class_="files")
    assert assure.accept(path).passed
    before = assure.verify(policy.audit_log)
    result = sandbox.run(["true"], class_="files")
    assert (result.class_, result.floor) == ("files", "container")
    with pytest.raises(plimsoll.NotAllowedError):
        sandbox.run(["true"], class_="files", memory="1GiB")
    sandbox.drain()
    verified = assure.verify(policy.audit_log, floor="container")
    assert (verified.runs, verified.refusals) == (before.runs + 1, before.refusals + 1)
    with pytest.raises(plimsoll.NotVerifiedError):
        assure.verify(policy.audit_log, floor="vm")
    assert "files" in assure.report(path)
    assert sandbox.run(["true"], class_="files", labels={"user": "ada"}).labels == {"user": "ada"}
    hour_ago = datetime.datetime.now(datetime.timezone.utc) - datetime.timedelta(hours=1)
    assert "user=ada" in assure.report(path, since=hour_ago)
    assert "<b>0 runs" in assure.report(path, until=datetime.date(2001, 1, 1))


def test_a_mistake_in_a_policy_has_its_line(tmp_path):
    (tmp_path / "policy.toml").write_text(POLICY.replace("memory", "memroy"))
    with pytest.raises(plimsoll.InvalidRequestError, match=r"(?s)6.*memroy"):
        Plimsoll("process", policy=tmp_path / "policy.toml")
