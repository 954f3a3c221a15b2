"""The inputs of one trial."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..agents.hooks import Hooks
from ..records.tools import Definition
from ..replay.recording import RecordedTrial
from ..sandbox.prepared_arm import PreparedArm
from ..scoring.results import TrialIdentity
from ..store.run_folder import Slot


@dataclass(frozen=True)
class TrialSpec:
    """All that is needed to attempt one trial.

    Attributes:
        agent: The name that was given to --agent.
        executable: The agent's program, if the user named one.
        hooks: The adapters and plugins that apply to this task.
        slot: Where the trial's files are stored.
        timeout: The agent's time limit, in seconds.
        max_cost: Its limit in dollars.
        session: Identifies this pytest command in the clean-up ledger.
        recorded: In a replay, the live trial.
        definitions: In a replay, what the arm would tell the model today.
        replay: Under --clivsmcp-rerecord, the free replay that shows whether this must be paid for.
    """

    identity: TrialIdentity
    prepared_arm: PreparedArm
    agent: str
    executable: Path | None
    hooks: Hooks
    slot: Slot
    timeout: float
    max_cost: float
    session: str
    recorded: RecordedTrial | None = None
    definitions: Sequence[Definition] = ()
    replay: "TrialSpec | None" = None
