import subprocess
import sys
import zipfile

import plimsoll


def test_a_note_names_the_keyword_that_mends_the_run(each, tmp_path):
    data = tmp_path / "data"
    data.write_text("text")
    result = each.run(["cat", data], explain=True)
    (note,) = result.notes
    assert (note.kind, note.fix) == ("not_granted", plimsoll.Fix("ro", str(data)))
    assert str(data) not in result.remarks
    assert each.run(["cat", data], **{note.fix.setting: note.fix.value}).stdout_text == "text"


def test_a_project_takes_an_edit_and_a_commit(sandbox, tmp_path, monkeypatch):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / "a").write_bytes(b"1\r\n2\r\n3\r\n")
    monkeypatch.setenv("PASSED", "on")
    with sandbox.session(project=tmp_path, toolchain="python", env=["PASSED"]) as session:
        session.edit_file(tmp_path / "a", "1\n2", "one\ntwo")
        assert session.read_lines(tmp_path / "a", offset=2, limit=1) == "two\r\n"
        first = session.shell("git add a && git commit -qm first && echo $PASSED", timeout="none")
        assert (first.stdout_text, [note.kind for note in first.notes]) == ("on\n", ["chosen"] * 2)
        assert session.shell("true").notes == []


def test_a_cell_installs_a_package_and_shows_a_table(sandbox, tmp_path):
    wheel = tmp_path / "own-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("own.py", "n = 42")
        archive.writestr("own-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: own\nVersion: 1")
        archive.writestr("own-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        archive.writestr("own-1.dist-info/RECORD", "")
    for options in ({}, {"python": sys.prefix}):
        with sandbox.session(ro=wheel, **options) as session:
            cell = session.eval(f"%pip install -q --no-index {wheel}\nimport own\nown.n")
            assert cell.value == "42", cell
            if options:
                table = session.eval("import pandas\ndisplay(pandas.DataFrame({'a': [1]}))")
                assert table.displays[0] == plimsoll.RichOutput("text/csv", ",a\n0,1\n")
                assert table.displays[1].media_type == "text/html"
