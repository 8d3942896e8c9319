"""A code executor for smolagents: `CodeAgent(..., executor=PlimsollExecutor("container"))`."""

from __future__ import annotations

import io
import re
from typing import Any

import PIL.Image
from smolagents.local_python_executor import CodeOutput
from smolagents.monitoring import AgentLogger, LogLevel
from smolagents.remote_executors import RemotePythonExecutor
from smolagents.tools import Tool, get_tools_definition_code
from smolagents.utils import AgentError

from plimsoll import Plimsoll, Session, Tier, Time
from plimsoll._sync import session_from

__all__ = ["PlimsollExecutor"]

# `final_answer` raises, and a traceback would cut a long answer short. So the answer goes into a file.
_SAVE_ANSWER = """
import sys, tempfile
if type(sys.last_value).__name__ == "FinalAnswerException":
    descriptor, path = tempfile.mkstemp()
    with open(descriptor, "w") as answer:
        answer.write(sys.last_value.value)
    print(end="\\0" + path)
"""


class PlimsollExecutor(RemotePythonExecutor):  # type: ignore[misc]
    """Runs an agent's code and its tools as cells: in a session, or in a new one at the floor that you name.

    It installs nothing. Give the session the packages that they need, with `python=` or `image=`.
    """

    def __init__(self, session: Session | Plimsoll | Tier, *, timeout: Time | None = 120) -> None:
        super().__init__([], AgentLogger(LogLevel.OFF))
        self._is_own = not isinstance(session, Session)
        self.session = session_from(session)
        self._timeout = timeout
        # What a new interpreter needs, once a limit has ended the last one.
        self._tools_code = ""
        self._variables: dict[str, Any] = {}
        self._was_lost = False

    def __call__(self, code_action: str) -> CodeOutput:
        if self._was_lost:
            self._was_lost = False
            self.run_code_raise_errors(self._tools_code)
            super().send_variables(self._variables)
        return self.run_code_raise_errors(code_action)

    def send_variables(self, variables: dict[str, Any]) -> None:
        self._variables.update(variables)
        super().send_variables(variables)

    def send_tools(self, tools: dict[str, Tool]) -> None:
        if "final_answer" in tools:
            self._patch_final_answer_with_exception(tools["final_answer"])
        # smolagents repeats each import of a tool at the top, even these optional ones of its own.
        code = re.sub(r"(?m)^import (numpy|PIL)\b.*$", "", get_tools_definition_code(tools))
        self._tools_code = code
        self.run_code_raise_errors(code)

    def run_code_raise_errors(self, code: str) -> CodeOutput:
        cell = self.session.eval(code, timeout=self._timeout)
        logs = cell.result.stdout_text
        if cell.result.success:
            pictures = [
                PIL.Image.open(io.BytesIO(png), formats=["PNG"]) for png in cell.pictures[:1]
            ]
            return CodeOutput(
                pictures[0] if pictures else cell.value, logs + cell.result.stderr_text, False
            )
        if cell.state_kept and self.FINAL_ANSWER_EXCEPTION in (cell.traceback or ""):
            # With names of its own, since the model's code may have taken `open` or `sys`.
            saved = self.session.eval(f"__import__('builtins').exec({_SAVE_ANSWER!r}, {{}})")
            if path := saved.result.stdout_text.partition("\0")[2]:
                answer = self.session.read_file(path).decode()
                self.session.remove(path)
                return CodeOutput(self._deserialize_final_answer(answer), logs, True)
        self._was_lost = not cell.state_kept
        lost = (
            ""
            if cell.state_kept
            else "\nThe interpreter has ended, and the variables that you set are gone."
        )
        raise AgentError(logs + cell.result.stderr_text + cell.result.remarks + lost, self.logger)

    def cleanup(self) -> None:
        """Closes the session, if this opened it."""
        if self._is_own:
            self.session.close()
