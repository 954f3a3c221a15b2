"""A user's project with the stock tool, whose source can be changed between runs."""

import json
import shutil
from pathlib import Path

from helpers import Project

LOOKUP_REPLY = """f"{name} has quantity {item['quantity']} and is kept on shelf {item['shelf']}\""""
PADDING = (
    """ + "".join(f"\\nAudit note {n}: checked, and no change was needed." for n in range(60))"""
)


class StockProject(Project):
    def __init__(self, root):
        super().__init__(root, "stock")
        shutil.copytree(Path(__file__).with_name("stock"), self.experiment)
        (self.experiment / "stock_tasks.py").rename(self.experiment / "test_tasks.py")
        (root / "pytest.ini").touch()

    def change(self, old, new, file="bin/stock"):
        path = self.experiment / file
        text = path.read_text()
        assert old in text, old
        path.write_text(text.replace(old, new))

    def record(self, *arguments, run="base"):
        assert self.run("--rehearse", *arguments, run=run).returncode == 0
        relabel_as_live(self.folder(run))

    def report(self, run="r"):
        return json.loads(self.cli("report", self.folder(run), "--format", "json").out)


def relabel_as_live(run):
    """Make a rehearsal pass for a live run, which only its label tells it from."""
    for file in [run / "run.json", *run.glob("results/*/*/*.json")]:
        text = json.dumps(json.loads(file.read_bytes()) | {"mode": "live"})
        file.write_text(text.replace('"exact": false', '"exact": true'))
