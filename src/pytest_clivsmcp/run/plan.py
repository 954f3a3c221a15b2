"""What one pytest command wants from one experiment, as plain data.

A `RunPlan` holds the options and each `PlannedTrial`. Once `start.py` has found the agent ready,
`RunPlan.spec_for` gives each trial its `TrialSpec`, from which an `Attempt` is made.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..agents.hooks import Hooks
from ..config.arm import Arm
from ..config.experiment import Experiment
from ..records.result import Result, TrialKey, derive_seed
from ..records.run import RunSettings
from ..records.tools import Definition
from ..replay.playback import RecordedTrial, Recording
from ..sandbox.prepared_arm import PreparedArm
from ..sandbox.visibility import private_paths
from ..scoring.results import fill_in
from ..store.run_folder import RunFolder, Slot
from ..targets.base import Target
from ..targets.registry import targets_of
from .options import Options
from .prepare_arms import PreparedArms, distinct, prepare_arms
from .session_state import PreparedAgent


@dataclass(frozen=True)
class PlannedTrial:
    """One arm doing one task once. The `trial` fixture is parametrized with it.

    Attributes:
        timeout: The agent's time limit, in seconds.
        max_cost: Its limit in dollars.
        has_other_sizes: Whether the task comes in several sizes, so that its name has the size.
        self_reported: Whether the task has no check, and so takes the agent's word.
        task: The task's name. This and `node_id` are empty until pytest has named the test.
    """

    experiment: Experiment
    arm: Arm
    number: int
    tier: int | None
    size: int | None
    timeout: float
    max_cost: float
    has_other_sizes: bool
    may_do_nothing: bool
    self_reported: bool
    task_file: Path
    task: str = ""
    node_id: str = ""

    @property
    def key(self) -> TrialKey:
        return TrialKey(self.arm.name, self.task, self.number)

    def __repr__(self) -> str:
        """Return the id that pytest shows in brackets after the test's name."""
        if self.has_other_sizes:
            return f"{self.size}-{self.arm.name}-{self.number}"
        return f"{self.arm.name}-{self.number}"


@dataclass(frozen=True)
class TrialSpec:
    """A planned trial, with all that is needed to attempt it on this machine.

    Attributes:
        hooks: The adapters and plugins that apply to its task.
        pending: Its result, with only what is known before the agent starts.
        recorded: In a replay, the live trial.
        definitions: In a replay, what the arm would tell the model today.
        replay: Under --clivsmcp-rerecord, the free replay that shows whether this must be paid for.
    """

    trial: PlannedTrial
    options: Options
    prepared_arm: PreparedArm
    hooks: Hooks
    slot: Slot
    pending: Result
    recorded: RecordedTrial | None = None
    definitions: Sequence[Definition] = ()
    replay: "TrialSpec | None" = None

    def with_pending(self, **fields: object) -> "TrialSpec":
        return dataclasses.replace(self, pending=fill_in(self.pending, **fields))


@dataclass(frozen=True)
class RunPlan:
    """The chosen trials of one experiment, and the run that they go into.

    Attributes:
        options: The command's, completed from `continued` or `recording`.
        root: pytest's root folder.
        continued: Under --lf, the settings of the run that is continued.
        recording: The live run, if this is a replay of it, or records it again.
        trials: Empty until collection ends.
        gone: The trials of the recording that no task matches any more.
    """

    experiment: Experiment
    options: Options
    run: RunFolder
    root: Path
    continued: RunSettings | None
    recording: Recording | None
    trials: Sequence[PlannedTrial] = ()
    gone: Sequence[TrialKey] = ()

    @property
    def runs_folder(self) -> Path:
        """The folder that holds this run and the others, which agents must not read."""
        return self.options.folder or self.options.runs_of(self.experiment.folder)

    @property
    def prepared_arms(self) -> list[PreparedArm]:
        return distinct(self._prepared_arms_by_tier)

    @cached_property
    def _prepared_arms_by_tier(self) -> PreparedArms:
        tiers: dict[str, list[int | None]] = defaultdict(list)
        for trial in self.trials:
            if trial.tier not in tiers[trial.arm.name]:
                tiers[trial.arm.name].append(trial.tier)
        task_files = {trial.task_file for trial in self.trials}
        hidden = private_paths(self.root, self.experiment, task_files)
        hidden |= {self.runs_folder.resolve(), self.run.path}
        if self.recording is not None:
            hidden |= {self.recording.folder.path}
        # Read only now, because the first worker may have just begun the run.
        held = self.run.settings().fetched if self.run.settings_file.exists() else {}
        return prepare_arms(
            self.experiment,
            tiers,
            self.options.confine,
            hidden,
            single_cli_command=self.options.single_cli_command,
            held=held,
        )

    @cached_property
    def targets(self) -> list[Target]:
        return targets_of(self.experiment, self.options.target_choices)

    @cached_property
    def backend(self) -> str | None:
        """Which version of its targets the run uses, such as "github:local"."""
        return " ".join(target.backend for target in self.targets if target.backend) or None

    @cached_property
    def has_trials_left(self) -> bool:
        return self.run.count_finished(trial.key for trial in self.trials) < len(self.trials)

    def spec_for(self, trial: PlannedTrial, hooks: Hooks, agent: PreparedAgent) -> TrialSpec:
        prepared_arm = self._prepared_arms_by_tier[trial.arm.name, trial.tier]
        # Outside the sandbox, only an agent that has deny rules of its own is held back at all.
        is_held_back = prepared_arm.is_confined or agent.deny_rules
        pending = Result(
            experiment=self.experiment.name,
            run=self.run.path.name,
            arm=trial.arm.name,
            task=trial.task,
            trial=trial.number,
            tier=trial.tier,
            size=trial.size,
            seed=derive_seed(self.experiment.name, self.run.path.name, trial.task, trial.number),
            mode=self.options.mode,
            design=self.experiment.design,
            backend=self.backend,
            agent=agent.agent,
            expect=trial.arm.expect,
            self_reported=trial.self_reported,
            tool_search=trial.arm.tool_search and agent.tool_search,
            confinement=prepared_arm.confinement if is_held_back else "none",
            first_request=agent.first_requests.get(prepared_arm.label),
            outcome="error",
            used=[],
        )
        slot = self.run.slot(trial.key)
        spec = TrialSpec(trial, self.options, prepared_arm, hooks, slot, pending)
        if self.recording is None:
            return spec
        return _with_recording(spec, self.recording, agent)


def _with_recording(spec: TrialSpec, recording: Recording, agent: PreparedAgent) -> TrialSpec:
    """Make a trial a replay, with the recorded seed and time zone, or give a live one a replay."""
    recorded = recording.trials[spec.trial.key]
    spec = spec.with_pending(seed=recorded.result.seed)
    if recording.settings.time_zone:
        env = {"TZ": recording.settings.time_zone} | spec.prepared_arm.arm.env
        spec = dataclasses.replace(spec, prepared_arm=spec.prepared_arm.with_arm_keys(env=env))
    replay = dataclasses.replace(
        spec.with_pending(mode="replay", recorded_outcome=recorded.result.outcome),
        recorded=recorded,
        definitions=agent.definitions.get(spec.prepared_arm.label, []),
    )
    if spec.pending.mode == "live":
        return dataclasses.replace(spec, replay=replay)
    return replay
