"""The terms on which a run compares its arms."""

from .base import RULES_VERSION, SETUP_VERSION, Design, Record


class Terms(Record):
    """A run's design, and the versions of our set-up and surface rules. They hold for its life."""

    design: Design = "isolated"
    setup_version: int = SETUP_VERSION
    rules_version: int = RULES_VERSION

    @property
    def is_deployed(self) -> bool:
        return self.design == "deployed"

    @property
    def has_first_setup(self) -> bool:
        """Whether the run began with the first version of our set-up, and so must keep it."""
        return self.setup_version == 1
