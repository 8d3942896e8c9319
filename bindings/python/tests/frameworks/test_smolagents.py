from smolagents import ChatMessage, CodeAgent, Model, tool

from plimsoll.smolagents import PlimsollExecutor


class Scripted(Model):
    def __init__(self, *steps):
        super().__init__()
        self.steps = iter(steps)

    def generate(self, messages, **options):
        return ChatMessage(role="assistant", content=f"<code>\n{next(self.steps)}\n</code>")


@tool
def double(n: int) -> int:
    """Doubles a number.

    Args:
        n: The number.
    """
    return 2 * n


def test_an_agent_recovers_from_an_error_and_answers(floor):
    model = Scripted(
        "import os\nn = double(given)\nprint(os.getcwd())",
        "n / 0",
        "final_answer({'n': n * 7, 'long': 'x' * 100_000})",
    )
    with CodeAgent([double], model, executor=PlimsollExecutor(floor), verbosity_level=-1) as agent:
        assert agent.run("Work.", additional_args={"given": 3}) == {"n": 42, "long": "x" * 100_000}
        assert agent.python_executor.session.tier == floor
    _, first, second, _ = agent.memory.steps
    assert "/sandbox/work" in first.observations
    assert "ZeroDivisionError" in str(second.error)


def test_an_agent_answers_after_losing_its_interpreter(floor):
    model = Scripted("import os\nos._exit(1)", "open = sys = None\nfinal_answer(double(given))")
    with CodeAgent([double], model, executor=PlimsollExecutor(floor), verbosity_level=-1) as agent:
        assert agent.run("Work.", additional_args={"given": 21}) == 42
    assert "The interpreter has ended" in str(agent.memory.steps[1].error)
