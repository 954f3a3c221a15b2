"""Reading a run changes nothing in it, and runs no code that it names."""

import shutil

import pytest

from helpers import CASES
from pytest_clivsmcp.cli import main
from pytest_clivsmcp.store.files import write_record
from pytest_clivsmcp.store.run_folder import RunFolder


def files_of(folder):
    return {file: file.is_file() and file.read_bytes() for file in folder.rglob("*")}


@pytest.mark.parametrize(
    "command",
    [
        "report run",
        "report run --format html",
        "compare run run",
        "export run -o out",
        "audit TRANSCRIPT",
    ],
)
def test_a_foreign_run_is_left_as_it_is(here, command, capsys):
    (source,) = (file.parent for file in (CASES / "format-1").rglob("run.json"))
    run = RunFolder(shutil.copytree(source, here / "run"))
    (run.path / "planted.py").write_text(f"open({str(here / 'imported')!r}, 'w')")
    (run.path / "experiment.toml").write_text('plugins = ["planted"]\n[arms.a]\nkind = "baseline"')
    planted = {"plugins": ["planted"], "source": "."}
    write_record(run.settings_file, run.settings().model_copy(update=planted))
    slot = next(run.slots())
    slot.write_pending(slot.read().model_copy(update={"outcome": "error", "error": None}))
    slot.result.unlink()

    before = files_of(run.path)
    main(command.replace("TRANSCRIPT", str(slot.transcript)).split())
    assert files_of(run.path) == before
    assert not (here / "imported").exists()
    if command == "report run":
        assert "pytest was stopped or killed" in capsys.readouterr().out
