"""Which pairs the HTML report holds."""

import random

from made_up import simulated, store
from pytest_clivsmcp.cli import main
from pytest_clivsmcp.report.html.pairs import PAIR_LIMIT


def test_a_large_run_embeds_the_pairs_that_went_wrong_first(tmp_path, capsys):
    results = simulated(random.Random(1), trials=30)
    main(["report", str(store(tmp_path, results)), "--format", "html"])
    html = capsys.readouterr().out
    assert html.count('<details class="pair">') == PAIR_LIMIT
    assert f"The other {180 - PAIR_LIMIT} are in the run" in html
    assert html.count('<a class="failed" href') == sum(r.outcome == "failed" for r in results)
