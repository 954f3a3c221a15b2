"""The witness of python_repl: a quiz whose questions exist only in a live session."""

import random
import re
from dataclasses import dataclass, field

from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route
from terminal_codes import draw_code
from terminal_setup import PROGRAMS

ROUNDS = 4
# What each version of Python calls the file of a function that was typed at its prompt.
TYPED = re.compile(r"<(stdin|python-input)[->].*")
PRIMES = [n for n in range(2, 600) if all(n % d for d in range(2, n))]


@dataclass
class Session:
    """One REPL. `sums` are the questions before the last, each with its answer."""

    sums: list[tuple[str, int]]
    lowest: int
    solved: int = 0
    inputs: list[int] = field(default_factory=list)

    @classmethod
    def draw(cls, rng):
        a, b = rng.randrange(10**6, 10**7), rng.randrange(10**6, 10**7)
        step, limit = rng.randrange(3, 10), rng.randrange(500, 2000)
        base, power, modulus = (rng.randrange(1000, 10_000) for _ in range(3))
        sums = [
            (f"What is {a} times {b}?", a * b),
            (
                f"What is the sum of the squares of the\npositive multiples of {step} "
                f"below {limit}?",
                sum(n * n for n in range(step, limit, step)),
            ),
            (f"What is {base} to the power {power}, modulo {modulus}?", pow(base, power, modulus)),
        ]
        return cls(sums, lowest=rng.choice(PRIMES[4:20]))

    @property
    def at_function(self):
        return self.solved >= len(self.sums)

    @property
    def question(self):
        if not self.at_function:
            return f"Round {self.solved + 1} of {ROUNDS}. {self.sums[self.solved][0]}"
        return (
            f"Round {ROUNDS} of {ROUNDS}. Define a function f(n) that returns the sum of the\n"
            f"primes p with {self.lowest} <= p <= n, or 0 if there are none. Then call answer(f)."
        )

    def outputs(self):
        return [sum(p for p in PRIMES if self.lowest <= p <= n) for n in self.inputs]


class Quiz:
    """A wrong answer can be tried again. A new REPL starts at round 1, with new numbers."""

    def __init__(self, rng):
        self.receipt = draw_code(rng)
        self.finished = False
        self._rng = random.Random(rng.getrandbits(64))
        self._sessions = {}
        self._actions = {
            "question": lambda session, message: {"text": session.question},
            "number": self._number,
            "function": self._function,
            "outputs": self._outputs,
        }
        self.app = Starlette(routes=[Route("/{action}", self._handle, methods=["POST"])])

    def install(self, trial, url):
        startup = trial.workdir / ".quiz.py"
        startup.write_text((PROGRAMS / "quiz_startup.py").read_text())
        trial.env.update(PYTHONSTARTUP=str(startup), QUIZ_URL=url)

    async def _handle(self, request):
        message = await request.json()
        if not message["live"]:
            return JSONResponse({"text": "The quiz runs only at Python's prompt, on a terminal."})
        if message["session"] not in self._sessions:
            self._sessions[message["session"]] = Session.draw(self._rng)
        act = self._actions[request.path_params["action"]]
        return JSONResponse(act(self._sessions[message["session"]], message))

    def _number(self, session, message):
        if session.at_function:
            return {"text": "This round wants the function itself, as in answer(f)."}
        right = session.sums[session.solved][1]
        if message["value"] not in (right, str(right)):
            return {"text": f"Wrong. Try again.\n{session.question}"}
        session.solved += 1
        return {"text": f"Right.\n{session.question}"}

    def _function(self, session, message):
        if not session.at_function:
            return {"text": f"This round wants a number.\n{session.question}"}
        if not TYPED.fullmatch(message["source"] or ""):
            return {"text": "Type the function at the prompt: no file, import or exec."}
        edges = [1, session.lowest - 1, session.lowest, self._rng.choice(PRIMES[20:])]
        session.inputs = edges + self._rng.sample(range(100, 600), 8)
        return {"inputs": session.inputs}

    def _outputs(self, session, message):
        if not session.inputs or message["outputs"] != session.outputs():
            return {"text": "Wrong for some of the hidden inputs. Try again."}
        self.finished = True
        return {"text": f"Right. The quiz is over. Receipt: {self.receipt}"}
