"""What the entry point and the plugin both need to know about one pytest command.

Like the entry point, it stands outside the package, so that importing it costs almost nothing.
"""

import tempfile
from pathlib import Path
from typing import Any

import pytest

# The keys that the controller adds to each xdist worker's input.
SESSION_KEY = "clivsmcp_session"
DIST_KEY = "clivsmcp_dist"
CHANNEL_KEY = "clivsmcp_channel"

# The command's id, which is the same in the controller and in every worker.
SESSION = pytest.StashKey[str]()
# On the controller: the thread that serves each remote worker, by the worker's id.
SERVER_THREADS = pytest.StashKey[dict[str, Any]]()


def is_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


def worker_input(config: pytest.Config) -> dict[str, Any]:
    """Return what the controller told this worker, which is nothing if this is no worker."""
    return getattr(config, "workerinput", {})


def channel_to_controller(config: pytest.Config) -> Any:
    """Return the execnet channel of a worker that may not share the controller's disk, or None."""
    return worker_input(config).get(CHANNEL_KEY)


def shared_folder(config: pytest.Config) -> Path:
    """Return the temporary folder that the command's processes share.

    It exists only once there are trials to run. A remote worker has one to itself.
    """
    name = f"clivsmcp-{config.stash[SESSION]}"
    if channel_to_controller(config) is not None:
        name += f"-{worker_input(config)['workerid']}"
    return Path(tempfile.gettempdir(), name)
