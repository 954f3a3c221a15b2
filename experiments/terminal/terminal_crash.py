"""The witness of debug_lldb: a C program, and the feed of records that makes it crash."""

import random
from string import Template
from urllib.parse import urlsplit

from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route
from terminal_codes import draw_code
from terminal_setup import PROGRAMS, run_tool

NAMES = ("ledger", "billing", "payroll", "stocktake", "invoicer")
VERBS = ("apply", "post", "settle", "merge", "book", "tally")
NOUNS = ("refund", "deposit", "transfer", "rebate", "charge", "credit")
POINTERS = ("totals", "history", "balance", "reserve", "pending", "accrued", "margin")
ALL_POINTERS_SET = 0b111


class CrashFeed:
    """Each run of the program prints a PIN of its own, and gets the records only by sending it
    back. The records are the same in every run, so a restart loses nothing."""

    def __init__(self, rng):
        self.name = rng.choice(NAMES)
        words = zip(rng.sample(VERBS, 3), rng.sample(NOUNS, 3), strict=True)
        self._functions = [f"{verb}_{noun}" for verb, noun in words]
        self._pointers = rng.sample(POINTERS, 3)
        records = [
            [draw_code(rng), rng.randrange(3), rng.randrange(100, 9000), ALL_POINTERS_SET]
            for _ in range(24)
        ]
        bad, null = rng.choice(records[3:]), rng.randrange(3)
        bad[3] ^= 1 << null
        self.tag, self.function, self.pointer = (
            bad[0],
            self._functions[bad[1]],
            self._pointers[null],
        )
        self._records = "".join(" ".join(map(str, record)) + "\n" for record in records)
        self._rng = random.Random(rng.getrandbits(64))
        self.pins = []
        self.unlocked = False
        routes = [Route("/pin", self._pin), Route("/records/{run:int}/{pin}", self._open)]
        self.app = Starlette(routes=routes)

    def build(self, folder, url):
        """Leave the program and its source in the folder."""
        names = {f"function{n}": name for n, name in enumerate(self._functions)}
        names |= {f"pointer{n}": name for n, name in enumerate(self._pointers)}
        source = Template((PROGRAMS / "crash.c.in").read_text()).substitute(names)
        (folder / f"{self.name}.c").write_text(source)
        port = f"-DPORT={urlsplit(url).port}"
        run_tool(folder, "gcc", "-c", port, "-o", "feed.o", PROGRAMS / "feed.c")
        run_tool(folder, "gcc", "-g", "-O0", "-o", self.name, f"{self.name}.c", "feed.o")
        (folder / "feed.o").unlink()

    async def _pin(self, request):
        self.pins.append(str(self._rng.randrange(100_000, 1_000_000)))
        return PlainTextResponse(f"{len(self.pins) - 1} PIN for this run: {self.pins[-1]}\n")

    async def _open(self, request):
        if (request.path_params["run"], request.path_params["pin"]) not in enumerate(self.pins):
            return PlainTextResponse("", 403)
        self.unlocked = True
        return PlainTextResponse(self._records)
