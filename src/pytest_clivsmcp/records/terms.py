"""The terms on which a run compares its arms."""

from .base import RULES_VERSION, SETUP_VERSION, Design, Record


class Terms(Record):
    """A run's design, and the versions of our set-up and surface rules.

    They are fixed when the run begins, so that all its trials can be compared.
    """

    design: Design = "isolated"
    setup_version: int = SETUP_VERSION
    rules_version: int = RULES_VERSION

    @property
    def is_deployed(self) -> bool:
        """Whether every arm has the agent's usual tools."""
        return self.design == "deployed"

    @property
    def has_first_setup(self) -> bool:
        """Whether the run began with the first version of our set-up, and so must keep it."""
        return self.setup_version == 1
