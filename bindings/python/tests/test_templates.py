"""Templates."""

import asyncio
import sys
from pathlib import Path

import pytest

import plimsoll

VENV = Path(sys.prefix)


def test_pandas_is_imported_once_and_each_copy_is_fresh(each):
    with each.template(imports=["pandas", "numpy.random"], python=VENV) as template:
        assert repr(template) == "<Template imports=['pandas', 'numpy.random']>"
        answer = template.eval("pandas.left = 1; int(pandas.Series([6]).sum() * 7)")
        assert (answer.value, answer.result.evidence["launch"]) == ("42", "from a template")
        code = "import numpy, pandas; print(hasattr(pandas, 'left'), input(), numpy.random.rand())"
        runs = [template.run(["python", "x.py"], files={"x.py": code}, stdin="in") for _ in "ab"]
        assert [run.stdout_text.split()[:2] for run in runs] == [["False", "in"]] * 2
        assert runs[0].stdout != runs[1].stdout
        # OpenBLAS starts its threads again.
        product = "int((numpy.ones((600, 600)) @ numpy.ones((600, 600))).sum())"
        assert template.eval(product).value == str(600**3)
        session = template.session()
    with session:
        assert session.eval("pandas.__name__").value == "'pandas'"
    with pytest.raises(plimsoll.ClosedError, match="template is closed"):
        template.eval("1")


def test_it_can_be_awaited_streamed_and_pooled(awaited):
    async def main():
        async with awaited.template("json") as template, template.pool(2) as pool:
            assert pool.ready == 2
            answers = await asyncio.gather(*(template.eval(f"json.dumps({n})") for n in range(5)))
            assert [answer.value for answer in answers] == [f"'{n}'" for n in range(5)]
            async with template.spawn(["python3", "-c", "print(input())"]) as child:
                await child.write("here\n")
                assert (await child.wait()).stdout_text == "here\n"

    asyncio.run(main())


def test_mistakes_are_named_and_nothing_runs(sandbox):
    with pytest.raises(plimsoll.InvalidRequestError, match="No module named 'no_such'") as raised:
        sandbox.template(["no_such"])
    assert not raised.value.may_have_run
    with sandbox.template() as template, pytest.raises(plimsoll.Error, match='no option "memory"'):
        template.run(["true"], memory="1GiB")
