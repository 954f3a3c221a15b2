"""`clivsmcp redact`: take secrets out of a stored run."""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path

from .._util.text import plural
from ..records.base import SetupError
from ..records.result import Result
from ..records.run import RunSettings
from ..run.loading import stored_hooks
from ..sandbox.environment import secret_values
from ..store.files import write_atomically, write_record
from ..store.kept import redact_content
from ..store.redaction import Redactor
from ..store.run_folder import RunFolder, read_if_whole
from ..store.transcripts import Lines, Scrubber, storable
from .arguments import add_names, add_run, load_env_files_of_run, open_run

_WITHHELD_BINARY = b"[withheld: this binary file held a credential]\n"


def redact_run(run: RunFolder, redactor: Redactor) -> Iterator[Path]:
    """Redact every stored file again, and yield each one that changed."""
    settings = run.settings()
    busy = next(run.pending(), None)
    if busy is not None:
        raise SetupError(f"{busy.key} is under way in {run.path}: wait for it to end")
    hooks = stored_hooks(run, settings)
    definitions = {arm: redactor.definitions(each) for arm, each in settings.definitions.items()}
    redacted = settings.model_copy(update={"definitions": definitions})
    source = settings.replay_of
    if source is not None:
        recorded = {arm: redactor.definitions(each) for arm, each in source.definitions.items()}
        source = source.model_copy(update={"definitions": recorded})
        redacted = redacted.model_copy(update={"replay_of": source})
    if redacted != settings:
        write_record(run.settings_file, redacted)
        yield run.settings_file
    result_files = {slot.result for slot in run.slots()}.union(run.attempt_files())
    for file in _stored_files(run):
        result = read_if_whole(file) if file in result_files else None
        arm = _arm_of_transcript(file.relative_to(run.path))
        if result is not None:
            changed = _redact_result(file, result, redactor)
        elif arm in settings.arms:
            scrub = hooks.scrubber(settings.arms[arm].surface)
            changed = _redact_transcript(file, scrub, redactor)
        else:
            changed = _redact_other_file(file, redactor)
        if changed:
            yield file


def _stored_files(run: RunFolder) -> Iterator[Path]:
    """Yield the files that can hold text from an agent or a task."""
    for file in sorted(run.path.rglob("*")):
        top = file.relative_to(run.path).parts[0]
        if file.is_file() and not file.is_symlink() and top not in (".work", "run.json"):
            yield file


def _arm_of_transcript(path_in_run: Path) -> str | None:
    """Return the arm's name if this is an agent's stream, and not a file that the agent wrote."""
    if path_in_run.suffix != ".jsonl":
        return None
    match path_in_run.parts:
        case ("transcripts", arm, *_):
            return arm
        case ("attempts", arm, _task, _trial, _attempt, _file):
            return arm
    return None


def _redact_result(file: Path, result: Result, redactor: Redactor) -> bool:
    redacted = redactor.result(result)
    if redacted == result:
        return False
    write_record(file, redacted)
    return True


def _redact_transcript(file: Path, scrub: Scrubber, redactor: Redactor) -> bool:
    def redacted_lines() -> Iterator[bytes]:
        for line in Lines(file):
            kept = storable(line, scrub, redactor)
            if kept:
                yield f"{kept}\n".encode()

    return write_atomically(file, redacted_lines())


def _redact_other_file(file: Path, redactor: Redactor) -> bool:
    content = file.read_bytes()
    redacted = redact_content(content, redactor)
    if redacted == content:
        return False
    write_atomically(file, [redacted or _WITHHELD_BINARY])
    return True


SUMMARY = "take credentials and the home path out of a stored run"
DESCRIPTION = (
    "Take credentials and the path of your home folder out of a stored run's files, in place. It "
    "reads the values to look for from your environment and .env files. Exits with 1 if a "
    "variable that --secret or the run names is not set, since its value cannot be looked for."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `clivsmcp redact`."""
    add_run(parser)
    add_names(parser, "--secret", "further environment variables whose values are secret")


def main(arguments: argparse.Namespace) -> int:
    """Redact the run, and print each file that changed. Return 1 if a secret's value is unknown."""
    run = open_run(arguments.run)
    settings = run.settings()
    load_env_files_of_run(run, settings)

    secret_variables = set(arguments.secret)
    for arm in settings.arms.values():
        secret_variables.update(arm.secrets)
    variables_by_value = dict(secret_values(os.environ))
    unset_variables = []
    for variable in sorted(secret_variables):
        value = os.environ.get(variable)
        if value:
            variables_by_value[value.strip()] = variable
        else:
            unset_variables.append(variable)

    redactor = Redactor(variables_by_value, _public_names(settings))
    changed_files = list(redact_run(run, redactor))
    for file in changed_files:
        print(file.relative_to(run.path))
    print(f"redacted {plural(len(changed_files), 'file')}")
    if unset_variables:
        print(f"not looked for, since not set here: {', '.join(unset_variables)}")
        return 1
    return 0


def _public_names(settings: RunSettings) -> list[str]:
    """Return the names of the run's arms, commands and servers, which must stay readable."""
    names = list(settings.arms)
    for arm in settings.arms.values():
        names += arm.surface.commands
        names += arm.surface.servers
    return names
