"""Whole evals, with a model that follows a script."""

import inspect_ai
import pytest
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash, bash_session, python, text_editor

from plimsoll.inspect_ai import PlimsollConfig


def evaluate(sandbox, calls, folder):
    outputs = [ModelOutput.for_tool_call("mockllm", tool, arguments) for tool, arguments in calls]
    outputs.append(ModelOutput.from_content("mockllm", "done"))
    for output in outputs:
        output.usage = ModelUsage(input_tokens=1, output_tokens=1, total_tokens=2)
    sample = Sample("Work.", target="done", files={"given": "six"}, setup="echo seven > set-up")
    tools = use_tools(bash(), python(), bash_session(), text_editor())
    task = inspect_ai.Task([sample], solver=[tools, generate()], scorer=includes(), sandbox=sandbox)
    model = get_model("mockllm/model", custom_outputs=outputs, memoize=False)
    [log] = inspect_ai.eval(task, model=model, log_dir=str(folder), display="none")
    return read_eval_log(log.location)


def replies(log):
    assert log.status == "success", log.error.traceback
    messages = [message for message in log.samples[0].messages if message.role == "tool"]
    assert [message.error for message in messages if message.error] == []
    return [message.text for message in messages]


def test_each_built_in_tool(floor, tmp_path):
    edit = {"path": "/tmp/notes"}
    calls = [
        ("bash", {"command": "cat given set-up"}),
        ("python", {"code": "print(6 * 7)"}),
        ("bash_session", {"action": "type_submit", "input": "A=lasting"}),
        ("bash_session", {"action": "type_submit", "input": "echo $A-shell"}),
        ("text_editor", {**edit, "command": "create", "file_text": "one two"}),
        ("text_editor", {**edit, "command": "str_replace", "old_str": "two", "new_str": "three"}),
        ("bash", {"command": "cat /tmp/notes"}),
    ]
    log = evaluate(("plimsoll", PlimsollConfig(floor=floor, memory="1GiB")), calls, tmp_path)
    said = replies(log)
    assert (said[0], said[1], said[6]) == ("sixseven\n", "42\n", "one three")
    assert "lasting-shell" in said[3]
    assert log.eval.sandbox.config.floor == floor


def test_the_name_alone_gives_the_container_floor(need, tmp_path):
    need("container")
    log = evaluate("plimsoll", [("bash", {"command": "pwd"})], tmp_path)
    assert replies(log) == ["/sandbox/work\n"]


def test_no_sample_runs_below_the_floor(need, tmp_path):
    config = PlimsollConfig(floor="kernel", backend=need("container"))
    log = evaluate(("plimsoll", config), [], tmp_path)
    assert log.status == "error"
    assert "FloorNotMetError" in log.error.message


def test_a_secret_cannot_get_into_the_log():
    with pytest.raises(ValueError, match="in a policy") as raised:
        PlimsollConfig(services={"api": {"url": "https://api.example", "secret": "hush"}})
    assert "hush" not in str(raised.value)
