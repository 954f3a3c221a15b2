"""Every use of pytest's and xdist's private API.

Nothing here runs in a project that has no experiment. The tests try each use with the oldest and
the newest versions that we allow. A new use belongs here, with such a test.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import ModuleType
from typing import Any, Literal

import pytest

# Collection


def module_behind_fixture(metafunc: pytest.Metafunc, name: str) -> str | None:
    """Name the module that defines the fixture which a test gets under this name.

    An override that requests the fixture that it overrides is looked through.
    """
    for definition in reversed(metafunc._arg2fixturedefs.get(name, ())):
        if name not in definition.argnames:
            return str(definition.func.__module__)
    return None


def fixture_functions(item: pytest.Function) -> list[Callable[..., object]]:
    """Return the function of each fixture that a test uses, directly or not."""
    functions: list[Callable[..., object]] = []
    for definitions in item._fixtureinfo.name2fixturedefs.values():
        functions += [definition.func for definition in definitions]
    return functions


class GeneratedModule(pytest.Module):
    """Collects a file that is not Python as if it were the module that `make_module` returns."""

    def make_module(self) -> ModuleType:
        raise NotImplementedError

    def _getobj(self) -> ModuleType:
        return self.make_module()

    def collect(self) -> Iterable[pytest.Item | pytest.Collector]:
        for item in super().collect():
            # Reports should point to the file, not to the code of ours that made the function.
            vars(item)["location"] = (self.nodeid, 0, item.name)
            yield item


def has_session_started(config: pytest.Config) -> bool:
    """Whether pytest has got past its start-up, where it shows a usage error well."""
    return config.pluginmanager.has_plugin("session")


def disable_last_failed(config: pytest.Config) -> None:
    """Stop pytest's own --lf from dropping any tests."""
    plugins = config.pluginmanager
    last_failed = plugins.get_plugin("lfplugin")
    if last_failed is None:
        return
    last_failed.active = False
    for name in ("lfplugin-collwrapper", "lfplugin-collskip"):
        if plugins.has_plugin(name):
            plugins.unregister(name=name)


# Running and reporting


@contextmanager
def without_fixtures_or_body(item: pytest.Item) -> Iterator[None]:
    """Let pytest report on a test as usual, while none of its code runs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(item, "setup", lambda: None)
        patch.setattr(item, "runtest", lambda: None)
        yield


def copy_of(item: pytest.Function, label: str) -> pytest.Function:
    """Return the same test under another id, so that no plugin takes it for the original."""
    callspec = dataclasses.replace(item.callspec, _idlist=[*item.callspec._idlist, label])
    copy = type(item).from_parent(
        item.parent,
        name=f"{item.originalname}[{callspec.id}]",
        originalname=item.originalname,
        callspec=callspec,
        fixtureinfo=item._fixtureinfo,
    )
    copy.own_markers = list(item.own_markers)
    return copy


def run_unreported(item: pytest.Function, next_item: pytest.Function | None) -> None:
    """Run a test with its fixtures, so that no report is logged."""
    plugins = item.config.pluginmanager

    def run_phase(when: Literal["setup", "call", "teardown"], **arguments: object) -> bool:
        hook = getattr(item.ihook, f"pytest_runtest_{when}")
        call: pytest.CallInfo[None] = pytest.CallInfo.from_call(
            lambda: hook(item=item, **arguments),
            when,
            reraise=(KeyboardInterrupt, pytest.exit.Exception),
        )
        item.ihook.pytest_runtest_makereport(item=item, call=call)
        return call.excinfo is None

    with pytest.MonkeyPatch.context() as patch:
        # A subtest logs its own report.
        unheard = plugins.subset_hook_caller("pytest_runtest_logreport", plugins.get_plugins())
        patch.setattr(item.config.hook, "pytest_runtest_logreport", unheard)
        try:
            if run_phase("setup"):
                run_phase("call")
        except BaseException:
            next_item = None  # so that every fixture is torn down
            raise
        finally:
            run_phase("teardown", nextitem=next_item)


def tear_down_all_but_fixtures_of(item: pytest.Item) -> None:
    """Do as pytest does after a test, had it known that this one comes next."""
    item.session._setupstate.teardown_exact(item)


def remove_xfail(report: pytest.TestReport) -> str | None:
    """Take the xfail mark off a report, and return its reason. Return None if it had no mark."""
    reason: str | None = vars(report).pop("wasxfail", None)
    return reason


def mark_xfailed(report: pytest.TestReport, reason: str) -> None:
    report.outcome = "skipped"
    report.wasxfail = reason


def capture_disabled(config: pytest.Config) -> AbstractContextManager[object]:
    """Point the file descriptors of standard output and error at the real ones for a while."""
    capture_manager = config.pluginmanager.get_plugin("capturemanager")
    if capture_manager is None:
        return nullcontext()
    disabled: AbstractContextManager[object] = capture_manager.global_and_fixture_disabled()
    return disabled


def hide_progress(terminal: pytest.TerminalReporter) -> None:
    """Stop pytest from printing each file's name and the percentage done."""
    terminal.showfspath = False
    terminal._show_progress_info = False


# xdist


def send_paths_as_typed(config: pytest.Config) -> None:
    """Stop xdist from refusing a path that is in none of the folders that it copies to workers."""
    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    patch.setattr("xdist.workermanage.make_reltoroot", lambda roots, args: args)


def hand_out_one_at_a_time(config: pytest.Config) -> None:
    """Have xdist give workers as few tests at once as it can, unless the user chose a number."""
    distributor = config.pluginmanager.get_plugin("dsession")
    if distributor is not None and config.getoption("maxschedchunk") is None:
        distributor.sched.maxschedchunk = 1


def restore_collection_order(scheduler: Any) -> None:
    """Sort the tests that are waiting for a worker back into the order of collection."""
    waiting = getattr(scheduler, "pending", None)
    if isinstance(waiting, list):  # not every scheduler keeps such a list
        waiting.sort()


def stop_distributing(config: pytest.Config, reason: str) -> None:
    """Have xdist end the session, as it does for --maxfail."""
    distributor: Any = config.pluginmanager.get_plugin("dsession")
    distributor.shouldstop = reason


def worker_of(report: pytest.TestReport) -> Any:
    """Return the xdist worker that a report came from, on the controller."""
    return report.node
