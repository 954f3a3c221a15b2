"""run.json, with the settings and versions that shape a run's numbers, and the judge's opinions."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Annotated, Any, ClassVar

from pydantic import AwareDatetime, Field, StringConstraints, field_validator

from .base import FORMAT, Design, Expectation, Mode, Record
from .result import Agent, Result, TrialKey
from .surface import Surface
from .tools import Definition
from .transcript import Tokens

# These fields of a surface follow the run's options or the experiment's other arms, so a change
# in them is not a change to the arm.
_NOT_THE_ARMS_OWN = {"single_cli_command", "hidden_commands"}
_MOST_PARTS_NAMED = 5


class ArmSettings(Record):
    """How one arm was set up.

    Attributes:
        tool_search: Whether MCP schemas are loaded on demand.
        secrets: The names of the user's variables that are passed on and redacted.
        fixed_tools: Further tools that could not be taken from the agent, by its own names.
        digests: A hash of each thing that the arm is made of, such as its skill.
        code: A hash of each program, module and package behind its commands and servers. None
            if the run did not record them.
        twin: The arm from which it was generated.
        lineage: The arms that it inherits from through `like`, nearest first.
    """

    surface: Surface
    tool_search: bool
    max_turns: int | None
    expect: Expectation
    secrets: list[str] = []
    fixed_tools: list[str] = []
    digests: dict[str, str] = {}
    code: dict[str, str] | None = None
    twin: str | None = None
    lineage: list[str] = []

    @field_validator("surface", mode="before")
    @classmethod
    def _first_rules_unless_stated(cls, surface: Any) -> Any:
        """Read a stored surface that has no `rules_version` as one of version 1."""
        if isinstance(surface, dict):
            return {"rules_version": 1} | surface
        return surface


class TaskSettings(Record):
    """How one task was set up. `timeout` is in seconds, and `code` is a hash of its code.

    `max_cost` is in dollars. It is None in a run that an earlier release began.
    """

    tier: int | None
    size: int | None = None
    timeout: float
    max_cost: float | None = None
    code: str


class ReplaySource(Record):
    """The live run that a replay plays again.

    Attributes:
        updated_at: When the live run was last added to. A later run may have the same name.
        definitions: What its model was told about the tool, by the arm's name or label.
        digests: The hashes of what its arms were made of, by arm.
        gone: Its trials whose task no longer exists. Deselected trials do not count.
    """

    run: str
    updated_at: AwareDatetime
    definitions: dict[str, list[Definition]] = {}
    digests: dict[str, dict[str, str]] = {}
    gone: list[str] = []


class RunSettings(Record):
    """Everything about a run that is not a result.

    Attributes:
        setup_version: The `SETUP_VERSION` that the run began with.
        backend: Which version of the target is used, such as "github:local".
        npm: The pinned version of each npm package.
        fetched: The exact packages that were fetched for npx and uvx, by what was asked for.
        arms: Only the arms that were run.
        definitions: What each arm tells the model about its tool, by the arm's name or label.
        rerecords: The recording of an older tool, whose unchanged trials this run has copied.
        time_zone: The trials' time zone. A replay runs in it too.
        arm_order: The names of all the experiment's arms, run or not.
        planned: The highest trial number that was asked for, by arm and then by task.
        skipped: The tasks that skipped themselves in the latest command to try them, by arm.
        versions: The versions of pytest, this plugin, the targets' programs and what was fetched.
        plugins: The modules in the experiment's `plugins`.
        conftest_hooks: Whether a plugin that only pytest loads has read or judged the transcripts.
        source: The path from the run's folder to the experiment's.
        budget: The limit on spending, in dollars.
        looks: How often the stop rule may test the results for a verdict.
        shards: The shards that this folder holds, such as "1/4". Empty if it is the whole run.
        imported: Whether this was read from another harness's run, and so was never stored.
    """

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
    fetched: dict[str, list[str]] = {}
    arms: dict[str, ArmSettings] = {}
    definitions: dict[str, list[Definition]] = {}
    replay_of: ReplaySource | None = None
    rerecords: str | None = None
    time_zone: str | None = None
    arm_order: list[str] = []
    tasks: dict[str, TaskSettings] = {}
    planned: dict[str, dict[str, int]] = {}
    skipped: dict[str, list[str]] = {}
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
    def tool_versions(self) -> dict[str, str]:
        return {
            name: version
            for name, version in self.versions.items()
            if not name.startswith("pytest")
        }

    @property
    def skipped_tasks(self) -> list[str]:
        return list(dict.fromkeys(task for tasks in self.skipped.values() for task in tasks))

    def wanted(self, arm: str) -> dict[str, int]:
        """Return an arm's `planned` trials by task, less the tasks that skip themselves."""
        planned = self.planned.get(arm, {})
        return {task: planned[task] for task in planned if task not in self.skipped.get(arm, ())}

    def definitions_for(self, result: Result) -> list[Definition]:
        """Return what a trial's model was told about the tool, as far as that was recorded."""
        of_arm = self.definitions.get(result.arm, [])
        recorded = self.definitions.get(arm_label(result.arm, result.tier), of_arm)
        return recorded + result.definitions

    def changes(self, new: "RunSettings", finished: Collection[TrialKey]) -> Iterator[str]:
        """Describe each thing that `new` would do differently from the finished trials."""
        if self.mode != new.mode:  # even with no finished trial: attempts count as money spent
            yield f"the mode was {self.mode} and is now {new.mode}"
        if self.design != new.design:
            yield f"the design was {self.design} and is now {new.design}"
            return  # every arm differs as well, and listing them would add nothing
        if not finished:
            return
        if self.setup_version != new.setup_version:
            yield (
                f"another release began it, which set arms up differently (set-up "
                f"{self.setup_version}, and now {new.setup_version})"
            )
            return
        yield from self._changes_to_whole_run(new)
        yield from _changed("arm", self.arms, new.arms, {key.arm for key in finished})
        yield from _changed("task", self.tasks, new.tasks, {key.task for key in finished})

    def _changes_to_whole_run(self, new: "RunSettings") -> Iterator[str]:
        compared: list[tuple[str, object, object]] = [
            ("the experiment", self.experiment, new.experiment),
            ("the run's name, from which the seeds come,", self.run, new.run),
            ("the run that is replayed", _name_of(self.replay_of), _name_of(new.replay_of)),
            ("the back end", self.backend, new.backend),
            ("the model", self.agent.model, new.agent.model),
            ("the agent", self.agent.name, new.agent.name),
            ("the agent version, which `npm` can pin,", self.agent.version, new.agent.version),
            ("--single-cli-command", self.single_cli_command, new.single_cli_command),
        ]
        for package, version in self.npm.items():
            compared.append((package, version, new.npm.get(package)))
        for label in sorted(self.fetched.keys() & new.fetched.keys()):
            old_lock, new_lock = set(self.fetched[label]), set(new.fetched[label])
            gone, added = sorted(old_lock - new_lock), sorted(new_lock - old_lock)
            compared.append((f"what `{label}` fetches", ", ".join(gone), ", ".join(added)))
        for name, before, after in compared:
            if before != after:
                yield f"{name} was {before} and is now {after}"
        is_same_model = self.agent.model == new.agent.model
        if is_same_model and self.agent.bytes_per_token != new.agent.bytes_per_token:
            yield "another release began it, which estimated this model's tokens differently"
        if self.agent.prices != new.agent.prices:
            yield "`prices` have changed (`clivsmcp recompute` applies them to the run)"

    def extended(self, new: "RunSettings") -> "RunSettings":
        """Return `new`, with the arms, tasks and planned trials of these settings added to it."""
        planned = {arm: dict(tasks) for arm, tasks in self.planned.items()}
        for arm, tasks in new.planned.items():
            for task, count in tasks.items():
                counts = planned.setdefault(arm, {})
                counts[task] = max(count, counts.get(task, 0))
        skipped = dict(new.skipped)
        for arm, names in self.skipped.items():
            not_tried_again = [task for task in names if task not in new.planned.get(arm, {})]
            skipped[arm] = not_tried_again + new.skipped.get(arm, [])
        shards = []  # if either is the whole run, so are the two together
        if self.shards and new.shards:
            shards = sorted({*self.shards, *new.shards})
        return new.model_copy(
            update={
                "arms": self.arms | new.arms,
                "definitions": self.definitions | new.definitions,
                "tasks": self.tasks | new.tasks,
                "fetched": self.fetched | new.fetched,
                "versions": self.versions | new.versions,
                "rerecords": self.rerecords or new.rerecords,
                "planned": planned,
                "skipped": skipped,
                "looks": max(self.looks, new.looks),
                "shards": shards,
            }
        )


def arm_label(arm: str, tier: int | None) -> str:
    """Return what an arm is called in one tier, if it has an MCP config for each tier."""
    return f"{arm} (tier {tier})"


def _name_of(source: ReplaySource | None) -> str | None:
    if source is None:
        return None
    return f"{source.run} of {source.updated_at:%Y-%m-%d %H:%M:%S}"


def changed_fields(old: Record, new: Record) -> list[str]:
    """Name the settings in which two arms differ, or two tasks."""
    before = _flattened(old)
    after = _flattened(new)
    changed = [key for key in before | after if before.get(key) != after.get(key)]
    if None in (before.get("max_cost"), after.get("max_cost")):
        changed = [key for key in changed if key != "max_cost"]
    if not (isinstance(old, ArmSettings) and isinstance(new, ArmSettings)):
        return changed
    changed = [key for key in changed if key != "code"]
    names_a_file = any(key.startswith(("the program ", "the script of ")) for key in changed)
    if old.code is not None and new.code is not None and not names_a_file:
        parts = [name for name in old.code | new.code if old.code.get(name) != new.code.get(name)]
        changed += [f"the code of {name}" for name in parts[:_MOST_PARTS_NAMED]]
    return changed


def _flattened(settings: Record) -> dict[str, object]:
    """Return the fields, with the entries of `surface` and `digests` as fields of their own."""
    flat: dict[str, object] = {}
    for key, value in settings.model_dump(exclude={"surface": _NOT_THE_ARMS_OWN}).items():
        if key in ("surface", "digests"):
            flat.update(value)
        else:
            flat[key] = value
    return flat


def _changed(
    noun: str, old: Mapping[str, Record], new: Mapping[str, Record], finished: set[str]
) -> Iterator[str]:
    """Describe each arm or task that has finished trials, and differs between `old` and `new`."""
    for name in sorted(finished & set(old) & set(new)):
        if fields := changed_fields(old[name], new[name]):
            yield f"{noun} {name} has changed ({', '.join(fields)})"


Sentence = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]
# The numbers of the trials that support what the judge says.
Citation = Annotated[list[int], Field(min_length=1)]


class Finding(Record):
    """One thing that the judge noticed, and the trials that show it."""

    text: Sentence
    trials: Citation


Findings = Annotated[list[Finding], Field(max_length=20)]


class Notes(Record):
    """What the judge says of one arm in one task: what worked, what failed, what to improve."""

    worked: Findings
    failed: Findings
    improve: Findings


class Place(Record):
    """One arm in a ranking, with the reason for its place."""

    arm: str
    reason: Sentence
    trials: Citation


class Ranking(Record):
    """The judge's order of the arms in one task, best first."""

    ranking: list[Place]


class Opinion(Record):
    """One call to the judge, stored as judge/ID.json.

    Attributes:
        arm: The arm that `notes` are about, or None if the call asked for a `ranking`.
        question: A digest of all that the judge was asked, by which an answer is reused.
        outcomes: The outcome of each trial that there was to judge, by the trial's name.
        agent: The agent and model that judged.
        problem: Why there is no valid answer. It stands in place of `notes` or `ranking`.
    """

    format: int = FORMAT
    id: str
    task: str
    arm: str | None
    question: str
    outcomes: dict[str, str]
    mode: Mode
    agent: Agent
    asked_at: AwareDatetime
    notes: Notes | None = None
    ranking: list[Place] | None = None
    problem: str | None = None
    cost_usd: float | None = None
    tokens: Tokens | None = None

    # Lets an opinion count against a budget in the same way as a `Result`. It is not stored.
    agent_started: ClassVar[bool] = True


def is_judged(result: Result) -> bool:
    """Whether the judge is shown this trial."""
    return result.expect == "pass" and result.outcome != "error"


def outcomes_of(results: Iterable[Result]) -> dict[str, str]:
    """Return the outcome of each trial by its name, as `Opinion.outcomes` has them."""
    return {str(result.key): result.outcome for result in results}
