"""run.json: the settings and versions that shape a run's numbers."""

from collections.abc import Collection, Iterator
from typing import Any

from pydantic import AwareDatetime, field_validator

from .base import FORMAT, RULES_VERSION, Design, Expectation, Mode, Record
from .result import Agent, TrialKey
from .surface import Surface
from .terms import Terms

# These follow the run's options, or the experiment's other arms.
_NOT_THE_ARMS_OWN = {"single_cli_command", "hidden_commands"}


class ArmSettings(Record):
    """`digests` maps what the arm is made of, such as its skill, to a hash of the content."""

    surface: Surface
    tool_search: bool
    max_turns: int | None
    expect: Expectation
    secrets: list[str] = []
    fixed_tools: list[str] = []
    digests: dict[str, str] = {}

    @field_validator("surface", mode="before")
    @classmethod
    def _first_rules_unless_stated(cls, surface: Any) -> Any:
        if isinstance(surface, dict):
            return {"rules_version": 1} | surface
        return surface


class TaskSettings(Record):
    tier: int | None
    timeout: float
    code: str


class RunSettings(Record):
    """`source` leads from the run's folder to the experiment's. `arm_order` names all
    of its arms, run or not. `planned` is the highest
    trial number asked for, by arm and then task. `conftest_hooks` is true if a plugin that only
    pytest loads has read or judged the transcripts. `looks` is how often the stop rule may
    look. `shards` are those that the folder holds, if it is not the whole run.
    An `imported` run is another harness's, and was never stored like this."""

    format: int = FORMAT
    experiment: str
    run: str
    mode: Mode
    design: Design = "isolated"
    setup_version: int = 1
    agent: Agent
    backend: str | None = None
    single_cli_command: bool = False
    npm: dict[str, str] = {}
    arms: dict[str, ArmSettings] = {}
    arm_order: list[str] = []
    tasks: dict[str, TaskSettings] = {}
    planned: dict[str, dict[str, int]] = {}
    versions: dict[str, str] = {}
    plugins: list[str] = []
    conftest_hooks: bool = False
    source: str | None = None
    budget: float | None = None
    looks: int = 1
    shards: list[str] = []
    imported: bool = False
    updated_at: AwareDatetime

    @property
    def terms(self) -> Terms:
        versions = [arm.surface.rules_version for arm in self.arms.values()]
        return Terms(
            design=self.design,
            setup_version=self.setup_version,
            rules_version=min(versions, default=RULES_VERSION),
        )

    @property
    def tool_versions(self) -> dict[str, str]:
        return {name: v for name, v in self.versions.items() if not name.startswith("pytest")}

    def changes(self, new: "RunSettings", finished: Collection[TrialKey]) -> Iterator[str]:
        """What `new` would do differently from the finished trials."""
        if self.mode != new.mode:  # even with no finished trial: attempts count as money spent
            yield f"the mode was {self.mode} and is now {new.mode}"
        if self.design != new.design:
            yield f"the design was {self.design} and is now {new.design}"
            return  # every arm differs, which says no more
        if not finished:
            return
        for name, before, after in (
            ("the experiment", self.experiment, new.experiment),
            ("the run's name, from which the seeds come,", self.run, new.run),
            ("the version of our set-up", self.setup_version, new.setup_version),
            ("the back end", self.backend, new.backend),
            ("the model", self.agent.model, new.agent.model),
            ("the agent", self.agent.name, new.agent.name),
            ("the agent version", self.agent.version, new.agent.version),
            ("--single-cli-command", self.single_cli_command, new.single_cli_command),
            *((name, pin, new.npm.get(name)) for name, pin in self.npm.items()),
        ):
            if before != after:
                yield f"{name} was {before} and is now {after}"
        if self.agent.prices != new.agent.prices:
            yield "`prices` have changed (`clivsmcp recompute` applies them to the run)"
        for arm in sorted({key.arm for key in finished} & set(self.arms) & set(new.arms)):
            if parts := differences(self.arms[arm], new.arms[arm]):
                yield f"arm {arm} has changed ({', '.join(parts)})"
        for task in sorted({key.task for key in finished} & set(self.tasks) & set(new.tasks)):
            if parts := differences(self.tasks[task], new.tasks[task]):
                yield f"task {task} has changed ({', '.join(parts)})"

    def extended(self, new: "RunSettings") -> "RunSettings":
        planned = {arm: dict(tasks) for arm, tasks in self.planned.items()}
        for arm, tasks in new.planned.items():
            for task, count in tasks.items():
                counts = planned.setdefault(arm, {})
                counts[task] = max(count, counts.get(task, 0))
        return new.model_copy(
            update={
                "arms": self.arms | new.arms,
                "tasks": self.tasks | new.tasks,
                "versions": self.versions | new.versions,
                "planned": planned,
                "looks": max(self.looks, new.looks),
                "shards": sorted({*self.shards, *new.shards}) if self.shards and new.shards else [],
            }
        )


def differences(old: Record, new: Record) -> list[str]:
    def flatten(record: Record) -> dict[str, object]:
        flat: dict[str, object] = {}
        for key, value in record.model_dump(exclude={"surface": _NOT_THE_ARMS_OWN}).items():
            flat |= value if isinstance(value, dict) else {key: value}
        return flat

    before, after = flatten(old), flatten(new)
    return [key for key in before | after if before.get(key) != after.get(key)]
