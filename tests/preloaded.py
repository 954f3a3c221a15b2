"""Importing this does all the slow starting up that the commands of `forked.py` share."""

import gc
import importlib
import pkgutil

import _pytest.config  # noqa: TID251
import genai_prices

import forked  # noqa: F401
import pytest_clivsmcp
from pytest_clivsmcp.records.base import Record

LIBRARIES = ["scipy.special", "scipy.stats", "xdist.dsession", "pytest_rerunfailures", "pdb"]

for name in LIBRARIES:
    importlib.import_module(name)
for name in _pytest.config.default_plugins:
    importlib.import_module(f"_pytest.{name}")
for module in pkgutil.walk_packages(pytest_clivsmcp.__path__, "pytest_clivsmcp."):
    if not module.name.endswith(".bridge_main"):  # which runs in a virtualenv of its own
        importlib.import_module(module.name)

unbuilt = [Record]
while unbuilt:
    record = unbuilt.pop()
    record.model_rebuild()
    unbuilt += record.__subclasses__()
genai_prices.calc_price(genai_prices.Usage(), "gpt-5.5")
gc.freeze()  # so that no fork spends time looking through all this for garbage
