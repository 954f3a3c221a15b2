"""The report's section on the judge's opinions, which `clivsmcp judge` prints by itself."""

from .sections.opinions import opinions

__all__ = ["opinions"]
