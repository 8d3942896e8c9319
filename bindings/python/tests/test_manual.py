"""Runs the manual's Python examples. Those of one page run as one program."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

TOP = Path(__file__).parents[3]
MANUAL = [f"docs/{name}.md" for name in ("python", "snapshots", "templates")]
PAGES = ["README.md", "bindings/python/README.md", *MANUAL]


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, need, tmp_path):
    need("container")
    text = (TOP / page).read_text().partition("\n## Frameworks")[0]
    examples = re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert examples
    (tmp_path / "data").mkdir()
    subprocess.run([sys.executable, "-c", "\n".join(examples)], cwd=tmp_path, check=True)
