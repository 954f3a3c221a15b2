"""What one pytest command wants from one experiment, as plain data."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..agents.hooks import Hooks
from ..config.arm import Arm
from ..config.experiment import Experiment
from ..records.base import Mode
from ..records.result import TrialKey
from ..records.run import RunSettings
from ..replay.playback import Recording
from ..sandbox.confinement import Confine
from ..sandbox.prepared_arm import PreparedArm
from ..sandbox.visibility import private_paths
from ..store.run_folder import RunFolder
from ..targets.base import Target
from ..targets.registry import targets_of
from .prepare_arms import PreparedArms, distinct, prepare_arms


@dataclass(frozen=True)
class RunChoices:
    """The command-line options that shape a run.

    Attributes:
        session: Identifies this pytest command in the clean-up ledger.
        model: The value of --model. Without one, the experiment's is used.
        executable: The agent's program, if the user named one.
        shard: Such as "1/4".
        target_choices: The values of the targets' own options, by target name.
    """

    session: str
    mode: Mode
    agent: str
    model: str | None
    executable: Path | None
    confine: Confine
    single_cli_command: bool
    budget: float | None
    until_decided: bool
    shard: str | None
    target_choices: Mapping[str, str]


@dataclass(frozen=True)
class PlannedTrial:
    """One chosen trial.

    Attributes:
        node_id: pytest's id for it.
        task_file: The file that defines its task.
        hooks: The adapters and plugins that apply to its task.
        self_reported: Whether the task has no check, and so takes the agent's word.
    """

    node_id: str
    key: TrialKey
    arm: Arm
    tier: int | None
    size: int | None
    timeout: float
    max_cost: float
    task_file: Path
    hooks: Hooks
    self_reported: bool


@dataclass(frozen=True)
class RunPlan:
    """The chosen trials of one experiment, and the run that they go into.

    Attributes:
        stored_settings: The run's settings, if it exists already.
        root: pytest's root folder.
        runs_folder: The folder that holds this run and the others, which agents must not read.
        recording: The live run, if this is a replay of it, or records it again.
        gone: The trials of that run that no task matches any more.
    """

    experiment: Experiment
    trials: Sequence[PlannedTrial]
    choices: RunChoices
    run: RunFolder
    stored_settings: RunSettings | None
    root: Path
    runs_folder: Path
    recording: Recording | None = None
    gone: Sequence[TrialKey] = ()

    def prepared_arm_for(self, trial: PlannedTrial) -> PreparedArm:
        return self._prepared_arms_by_tier[trial.arm.name, trial.tier]

    @property
    def prepared_arms(self) -> list[PreparedArm]:
        """The chosen arms, resolved on this machine."""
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
        # Not `stored_settings`: the first worker may have begun the run since those were read.
        held = self.run.settings().fetched if self.run.settings_file.exists() else {}
        return prepare_arms(
            self.experiment,
            tiers,
            self.choices.confine,
            hidden,
            single_cli_command=self.choices.single_cli_command,
            held=held,
        )

    @cached_property
    def targets(self) -> list[Target]:
        return targets_of(self.experiment, self.choices.target_choices)

    @cached_property
    def backend(self) -> str | None:
        """Which version of its targets the run uses, such as "github:local"."""
        backends = [target.backend for target in self.targets if target.backend]
        return " ".join(backends) or None

    @cached_property
    def has_trials_left(self) -> bool:
        """Whether any of the chosen trials is not stored yet."""
        finished = self.run.count_finished(trial.key for trial in self.trials)
        return finished < len(self.trials)
