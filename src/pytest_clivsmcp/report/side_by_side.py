"""Several runs of one experiment, by agent and model. Each keeps its own figures."""

import dataclasses
import json
from collections.abc import Iterator, Sequence

from ..analysis.agreement import Agreement, agreements, finding_of
from ..analysis.regression import what_changed
from ..analysis.summary import Summary
from ..run.loading import LoadedRun
from . import Report, figures
from .blocks import Block, Heading, Paragraph, Table
from .document import REHEARSAL_NOTICE, estimated, self_reported
from .exports import to_csv, to_data
from .markdown import markdown
from .terminal import terminal_lines
from .verdict_text import short_finding


class SideBySide:
    def __init__(self, runs: Sequence[LoadedRun]) -> None:
        # One order of arms for all, so that no ratio is the other way up.
        found = (
            arm
            for run in runs
            for arm in (*run.settings.arm_order, *sorted({r.arm for r in run.results}))
        )
        order = {"arm_order": list(dict.fromkeys(found))}
        self._summaries = [
            Report(dataclasses.replace(run, settings=run.settings.model_copy(update=order))).summary
            for run in runs
        ]
        self._agreements = agreements(self._summaries)
        agents = [summary.settings.agent for summary in self._summaries]
        names = [f"{agent.name} with {agent.model}" for agent in agents]
        self._names = [n if names.count(n) == 1 else f"{n} ({i})" for i, n in enumerate(names, 1)]

    def render(self, form: str) -> str:
        match form:
            case "terminal":
                return "".join(f"{line}\n" for line in terminal_lines(self._blocks()))
            case "md":
                return markdown(self._blocks())
            case "csv":
                return to_csv(result for summary in self._summaries for result in summary.results)
            case "json":
                verdicts = [
                    {
                        "a": each.a,
                        "b": each.b,
                        "holds": each.holds,
                        "sentence": self._sentence(each),
                    }
                    for each in self._agreements
                ]
                runs = list(map(to_data, self._summaries))
                return json.dumps({"verdicts": verdicts, "runs": runs}, indent=1) + "\n"
        from .html import page_of

        return page_of(f"{self._summaries[0].settings.experiment}, side by side", self._blocks())

    def _named(self) -> Iterator[tuple[str, Summary]]:
        return zip(self._names, self._summaries, strict=True)

    def _blocks(self) -> Iterator[Block]:
        first = self._summaries[0]
        yield Heading(f"{first.settings.experiment}: {len(self._names)} runs side by side", level=1)
        for name, summary in self._named():
            version = summary.settings.agent.version
            yield Paragraph(
                f"{name}: run {summary.settings.run}{f', version {version}' * bool(version)}."
            )
            yield from (Paragraph(f"{name}: {text}") for text in self._caveats(summary))
        yield Paragraph("Each figure is of one run: nothing is pooled.")
        if first.settings.mode == "rehearsal":
            yield Paragraph(REHEARSAL_NOTICE)
        yield from self_reported(r for summary in self._summaries for r in summary.results)
        for agreement in self._agreements:
            yield from self._comparison(agreement)
        yield Heading(f"Mean per trial{estimated(first)}")
        yield Table(
            ["run", "arm", "clean", "errors", "tokens", "dollars", "turns", "time"],
            [
                [
                    *(name, cell.arm, figures.rate(cell.clean), str(cell.errors)),
                    figures.mean(cell.tokens, "{:,.0f}"),
                    figures.mean(cell.dollars, "${:.4f}"),
                    figures.mean(cell.turns, "{:.1f}"),
                    figures.mean(cell.time, "{:.1f} s"),
                ]
                for name, summary in self._named()
                for cell in summary.cells
                if cell.task is None and cell.tier is None
            ],
        )

    def _caveats(self, summary: Summary) -> Iterator[str]:
        """What differs from the first run besides the agent and model."""
        first = self._summaries[0]
        changes = what_changed(first.settings, summary.settings, (first.results, summary.results))
        for subject in ("tool", "tasks"):
            if differences := changes[subject]:
                yield f"not the same {subject} as in the first run: {'; '.join(differences)}."
        yield from summary.notes
        yield from (f"left out: {problem}." for problem in summary.problems)

    def _comparison(self, agreement: Agreement) -> Iterator[Block]:
        a, b = agreement.a, agreement.b
        yield Heading(f"Verdict, {a} / {b}{estimated(self._summaries[0])}")
        yield Paragraph(self._sentence(agreement), lead=True)
        yield Table(
            ["run", "verdict", "pairs", "tokens", "dollars", f"{a} passed", f"{b} passed"],
            [
                [
                    *(name, short_finding(each.verdict), str(each.verdict.tokens.pairs)),
                    figures.ratio(each.verdict.leading),
                    figures.ratio(each.overall("dollars")),
                    *map(figures.out_of, each.verdict.success.passed),
                ]
                if each
                else [name, "not compared", *["-"] * 5]
                for name, each in zip(self._names, agreement.comparisons, strict=True)
            ],
        )
        yield Paragraph("Each interval and verdict is that of the run's own report.")
        for name, each in zip(self._names, agreement.comparisons, strict=True):
            if each and each.verdict.like_for_like:
                measured = figures.times(each.verdict.tokens.ratio)
                yield Paragraph(f"{name}: tokens are like for like, and {measured}x as measured.")
            elif each and each.unmeasured_tools:
                yield Paragraph(f"{name}: the arms' built-in tools differed.")

    def _sentence(self, agreement: Agreement) -> str:
        findings: dict[str, list[str]] = {}
        for name, each in zip(self._names, agreement.comparisons, strict=True):
            finding = finding_of(each.verdict) if each else None
            findings.setdefault(finding or "there is no verdict", []).append(name)
        label = "Rehearsal estimate: " * (self._summaries[0].settings.mode == "rehearsal")
        if agreement.holds:
            return (
                f"{label}the verdict holds in all {len(self._names)} runs: {next(iter(findings))}."
            )
        opening = (
            "cannot tell whether it holds in each"
            if agreement.holds is None
            else "the verdict does not hold in each"
        )
        said = "; ".join(
            f"{finding} in {' and '.join(names)}" for finding, names in findings.items()
        )
        return f"{label}{opening}: {said}."
