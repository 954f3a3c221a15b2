"""The report of several runs of one experiment, by agent and model. Nothing is pooled."""

import dataclasses
import json
import os
from collections.abc import Iterator, Sequence

from ..analysis.definitions import all_definitions, cuts_by_arm
from ..analysis.gate import Side, agent_name, what_changed
from ..analysis.summary import Agreement, Comparison, Summary, agreements, finding_of
from ..run.loading import LoadedRun
from . import figures
from .blocks import Block, Heading, Paragraph, Table, markdown, terminal_text
from .document import Report
from .exports import to_csv, to_data
from .notices import mode_notices, self_reported, twins


class SideBySide:
    def __init__(self, runs: Sequence[LoadedRun]) -> None:
        self._reports = _with_one_arm_order(runs)
        self._summaries = [report.shown for report in self._reports]
        # The others are compared with this run. All have its experiment and its mode.
        self._first = self._summaries[0]
        self._results = [result for summary in self._summaries for result in summary.results]
        self._agreements = agreements(self._summaries)
        self._names = _run_names(runs)

    def render(self, form: str) -> str:
        """Return the report in one of the `FORMATS`."""
        match form:
            case "terminal":
                return terminal_text(self._blocks())
            case "md":
                return markdown(self._blocks())
            case "csv":
                return to_csv(self._results)
            case "json":
                return self._to_json()
        from .html import page_of  # imported late, since only this format needs Jinja

        return page_of(f"{self._first.settings.experiment}, side by side", self._blocks())

    def _to_json(self) -> str:
        verdicts = []
        for agreement in self._agreements:
            verdict = {
                "a": agreement.a,
                "b": agreement.b,
                "holds": agreement.holds,
                "sentence": self._agreement_sentence(agreement),
            }
            verdicts.append(verdict)
        runs = [to_data(report.summary) for report in self._reports]
        return json.dumps({"verdicts": verdicts, "runs": runs}, indent=1) + "\n"

    def _blocks(self) -> Iterator[Block]:
        experiment = self._first.settings.experiment
        yield Heading(f"{experiment}: {len(self._names)} runs side by side", level=1)
        for name, summary in zip(self._names, self._summaries, strict=True):
            agent = summary.settings.agent
            description = f"run {summary.settings.run}, by {agent_name(agent)} with {agent.model}"
            if agent.code_mode:
                description += ", in code mode"
            yield Paragraph(f"{name}: {description}.")
            for caveat in self._caveats(summary):
                yield Paragraph(f"{name}: {caveat}")
        yield Paragraph("Each figure is of one run: nothing is pooled.")
        yield from mode_notices(self._first.settings, self._first.results)
        yield from twins(self._first.settings)
        yield from self_reported(self._results)
        for agreement in self._agreements:
            yield from self._verdicts(agreement)
        yield from self._means()

    def _caveats(self, summary: Summary) -> Iterator[str]:
        """Say how a run differs from the first besides its agent and model, and what it lacks."""
        first = self._first
        changes = what_changed(
            Side(first.settings, first.results), Side(summary.settings, summary.results)
        )
        for subject in ("tool", "tasks"):
            differences = changes[subject]
            if differences:
                yield f"not the same {subject} as in the first run: {'; '.join(differences)}."
        for line in cuts_by_arm(all_definitions(summary.settings, summary.results)):
            yield f"{line}."
        yield from summary.notes
        for problem in summary.problems:
            yield f"left out: {problem}."

    def _verdicts(self, agreement: Agreement) -> Iterator[Block]:
        a, b = agreement.a, agreement.b
        runs = list(zip(self._names, agreement.comparisons, strict=True))
        yield Heading(f"Verdict, {a} / {b}{figures.estimate_suffix(self._first)}")
        yield Paragraph(self._agreement_sentence(agreement), lead=True)
        header = ["run", "verdict", "pairs", "tokens", "dollars", f"{a} passed", f"{b} passed"]
        yield Table(header, [_verdict_row(name, comparison) for name, comparison in runs])
        yield Paragraph("Each verdict is that of the run's own report.")
        for name, comparison in runs:
            if comparison is None:
                continue
            if comparison.verdict.like_for_like:
                measured = figures.times(comparison.verdict.tokens.ratio)
                yield Paragraph(f"{name}: tokens are like for like, and {measured}x as measured.")
            elif comparison.unmeasured_tools:
                yield Paragraph(f"{name}: the arms' built-in tools differed.")

    def _agreement_sentence(self, agreement: Agreement) -> str:
        runs_by_finding: dict[str, list[str]] = {}
        for name, comparison in zip(self._names, agreement.comparisons, strict=True):
            finding = finding_of(comparison) or "there is no verdict"
            runs_by_finding.setdefault(finding, []).append(name)
        prefix = "Rehearsal estimate. " if self._first.settings.mode == "rehearsal" else ""
        if agreement.holds:
            finding = next(iter(runs_by_finding))
            return f"{prefix}The verdict holds in all {len(self._names)} runs: {finding}."
        findings = [f"{found} in {' and '.join(names)}" for found, names in runs_by_finding.items()]
        if agreement.holds is None:
            return f"{prefix}Cannot tell whether the runs agree: {'; '.join(findings)}."
        return f"{prefix}The runs disagree: {'; '.join(findings)}."

    def _means(self) -> Iterator[Block]:
        yield Heading(f"Mean per trial{figures.estimate_suffix(self._first)}")
        rows = []
        for name, summary in zip(self._names, self._summaries, strict=True):
            overall = [cell for cell in summary.cells if cell.task is None and cell.tier is None]
            for cell in overall:
                row = [
                    name,
                    cell.arm,
                    figures.rate(cell.clean),
                    figures.rate(cell.claimed),
                    str(cell.errors),
                    figures.mean(cell.tokens),
                    figures.mean(cell.dollars, figures.small_dollars),
                    *figures.turns_and_time(cell).values(),
                ]
                rows.append(row)
        columns = ["clean", "claimed", "errors", "tokens", "dollars", "turns", "time"]
        yield Table(["run", "arm", *columns], rows).without_zero_columns()


def _with_one_arm_order(runs: Sequence[LoadedRun]) -> list[Report]:
    """Report on each run with the arms in the same order, so that no ratio is the other way up."""
    arms = []
    for run in runs:
        arms += run.settings.arm_order
        arms += sorted({result.arm for result in run.results})
    arm_order = list(dict.fromkeys(arms))
    reports = []
    for run in runs:
        settings = run.settings.model_copy(update={"arm_order": arm_order})
        reports.append(Report(dataclasses.replace(run, settings=settings)))
    return reports


def _run_names(runs: Sequence[LoadedRun]) -> list[str]:
    """Name the runs by what first tells them all apart: agent and model, name, or folder."""
    agents = [f"{run.settings.agent.name} with {run.settings.agent.model}" for run in runs]
    names = [run.settings.run for run in runs]
    for labels in (agents, names):
        if len(set(labels)) == len(runs):
            return labels
    shared = os.path.commonpath([run.folder.path.parent for run in runs])
    return [str(run.folder.path.relative_to(shared)) for run in runs]


def _verdict_row(name: str, comparison: Comparison | None) -> list[str]:
    if comparison is None:
        return [name, "not compared", "-", "-", "-", "-", "-"]
    verdict = comparison.verdict
    return [
        name,
        finding_of(comparison) or "cannot tell yet",
        str(verdict.tokens.pairs),
        figures.ratio(verdict.leading),
        figures.ratio(comparison.overall("dollars")),
        *map(figures.out_of, verdict.success.passed),
    ]
