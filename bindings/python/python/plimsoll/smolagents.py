"""A code executor for smolagents: `CodeAgent(..., executor=PlimsollExecutor("container"))`."""

from __future__ import annotations

import io
import re
import uuid

import PIL.Image
from smolagents.local_python_executor import CodeOutput
from smolagents.monitoring import AgentLogger, LogLevel
from smolagents.remote_executors import RemotePythonExecutor
from smolagents.tools import Tool, get_tools_definition_code
from smolagents.utils import AgentError

from plimsoll import Plimsoll, Session, Tier
from plimsoll._options import Time

__all__ = ["PlimsollExecutor"]

# `final_answer` raises, and a traceback would cut a long answer short. So the answer goes into a file.
_SAVE_ANSWER = """
import sys
if type(sys.last_value).__name__ == "FinalAnswerException":
    with open({path!r}, "w") as _answer:
        _answer.write(sys.last_value.value)
    print(end="saved")
"""


class PlimsollExecutor(RemotePythonExecutor):  # type: ignore[misc]
    """Runs an agent's code and its tools as cells: in a session, or in a new one at the floor that you name.

    It installs nothing. Give the session the packages that they need, with `python=` or `image=`.
    """

    def __init__(self, session: Session | Tier, *, timeout: Time | None = 120) -> None:
        super().__init__([], AgentLogger(LogLevel.OFF))
        self._is_own = isinstance(session, str)
        self.session = Plimsoll(session).session() if isinstance(session, str) else session
        self._timeout = timeout

    def send_tools(self, tools: dict[str, Tool]) -> None:
        if "final_answer" in tools:
            self._patch_final_answer_with_exception(tools["final_answer"])
        # smolagents repeats each import of a tool at the top, even these optional ones of its own.
        code = re.sub(r"(?m)^import (numpy|PIL)\b.*$", "", get_tools_definition_code(tools))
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
            path = f"{self.session.cwd}/.answer-{uuid.uuid4().hex}"
            if self.session.eval(_SAVE_ANSWER.format(path=path)).result.stdout_text.endswith(
                "saved"
            ):
                answer = self.session.read_file(path).decode()
                self.session.remove(path)
                return CodeOutput(self._deserialize_final_answer(answer), logs, True)
        lost = "" if cell.state_kept else "\nThe interpreter has ended, and its variables are gone."
        raise AgentError(logs + cell.result.stderr_text + cell.result.remarks + lost, self.logger)

    def cleanup(self) -> None:
        """Closes the session, if this opened it."""
        if self._is_own:
            self.session.close()
