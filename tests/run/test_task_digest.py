"""Which changes to a task stop its run from being continued."""

import dataclasses
import importlib
import sys
from pathlib import Path

import pytest

from pytest_clivsmcp.run.task_digest import task_digest


@pytest.mark.parametrize(
    ("task", "counts"),
    [
        ("from kit.words import PROMPT\ndef task(): return PROMPT", True),
        ("from kit.words import *\ndef task(): return PROMPT", True),
        ("import kit.words\ndef task(): return kit.words.PROMPT", True),
        ("from kit import words as w\ndef task(): return w.said()", True),
        ("def task():\n    from kit.words import PROMPT\n    return PROMPT", True),
        ("T = {}\nT['a'] = 'WORD'\ndef task(): return T", True),
        ("T = []\nT.append('WORD')\ndef task(): return T", True),
        ("from kit.words import *\ndef task(): return 1  # WORD\ndef other(): 'WORD'", False),
        ("from kit.words import said\ndef task(): print(rehearsal=said)", False),
    ],
)
def test_what_a_task_uses_counts(tmp_path, task, counts):
    def digest(word):
        (root := tmp_path / word).joinpath("kit").mkdir(parents=True)
        (root / "kit/words.py").write_text(f"PROMPT = {word!r}\ndef said(): return PROMPT")
        (root / "a_task.py").write_text(task.replace("WORD", word))
        with pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend(root)
            made = task_digest([importlib.import_module("a_task").task], {}, root, rehearsed=False)
        for name in ("a_task", "kit", "kit.words"):
            sys.modules.pop(name, None)
        return made

    assert (digest("red") != digest("blue")) == counts


@dataclasses.dataclass
class Case:
    prompt: str


class Plain:
    def __init__(self, prompt):
        self.prompt = prompt


@pytest.mark.parametrize("make", [Case, Plain, Path, lambda w: {(0, 0): w}, lambda w: {w, 1}])
def test_parameters_count_by_content(tmp_path, make):
    values = [make(word) for word in ("red", "red", "blue")]
    red, again, blue = (task_digest([], {"p": v}, tmp_path, rehearsed=False) for v in values)
    assert red == again != blue
