"""A run that an earlier release stored still opens."""

import json
import shutil

from helpers import CASES
from pytest_clivsmcp.cli import main
from pytest_clivsmcp.store.run_folder import RunFolder

STORED = CASES / "format-1"


def holds(new, old):
    """Later versions may add fields."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_a_format_1_run_opens_whole(tmp_path, capsys):
    run = RunFolder.open(shutil.copytree(STORED, tmp_path / "run"))
    results, problems = run.results()
    assert (len(results), problems) == (4, [])
    files = [run.settings_file, *(run.slot(r.key).result for r in results), *run.attempt_files()]
    for record, file in zip(
        [run.settings(), *results, *run.earlier_attempts()], files, strict=True
    ):
        assert holds(record.model_dump(mode="json"), json.loads(file.read_bytes())), file

    assert main(["report", str(run.path), "--format", "json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["attempts"], report["verdicts"][0]["tokens"]["ratio"]) == (5, 2.0)
    assert main(["recompute", str(run.path)]) == 0
    assert "recomputed 4 trials" in capsys.readouterr().out
