"""For rehearsal scripts: the same few actions in each tool. Use each with `yield from`."""

import re
import shlex
import time

from pytest_clivsmcp import Call, Shell

NAME = "work"
PATIENCE = 120
SEQUENCES = {"Enter": "\r", "PageUp": "\x1b[5~"}


class Terminal:
    """A subclass gives one tool's calls: `start`, `type`, `press`, `enter` and `read`."""

    def wait_for(self, pattern, pause=0.3):
        """Look until the screen matches. The pause stands for a model's time to reply."""
        deadline = time.monotonic() + PATIENCE
        while True:
            time.sleep(pause)
            screen = yield from self.read()
            if found := re.search(pattern, screen):
                return found
            if time.monotonic() > deadline:
                raise LookupError(f"no {pattern} in:\n{screen}")
            pause = min(3 * pause, 3)

    def _do(self, action):
        reply = yield action
        if reply.is_error:
            raise RuntimeError(reply.text)
        return reply.text

    def _shell(self, *words):
        return self._do(Shell(shlex.join(words)))


class Tmux(Terminal):
    def start(self, command):
        return self._shell("tmux", "new-session", "-d", "-s", NAME, command)

    def type(self, text):
        return self._shell("tmux", "send-keys", "-t", NAME, "-l", text)

    def press(self, *keys):
        return self._shell("tmux", "send-keys", "-t", NAME, *keys)

    def enter(self, lines):
        keys = [key for line in lines.split("\n") for key in (line, "Enter") if key]
        return self._shell("tmux", "send-keys", "-t", NAME, *keys)

    def read(self):
        return self._shell("tmux", "capture-pane", "-p", "-t", NAME)


class Screen(Terminal):
    def start(self, command):
        return self._shell("screen", "-dmS", NAME, *shlex.split(command))

    def type(self, text):
        escaped = re.sub(r"[\\^$]", r"\\\g<0>", text).replace("\r", r"\r").replace("\x1b", r"\033")
        return self._shell("screen", "-S", NAME, "-X", "stuff", escaped)

    def press(self, *keys):
        return self.type("".join(SEQUENCES[key] for key in keys))

    def enter(self, lines):
        return self.type(lines.replace("\n", "\r") + "\r")

    def read(self):
        # screen's commands return before they take effect, so either of these can be too early.
        yield Shell(f"screen -S {NAME} -X hardcopy screen.txt")
        return (yield Shell("cat screen.txt")).text


class TerminalcpCli(Terminal):
    def start(self, command):
        return self._shell("terminalcp", "start", NAME, command)

    def type(self, text):
        return self._shell("terminalcp", "stdin", NAME, text)

    def press(self, *keys):
        return self._shell("terminalcp", "stdin", NAME, *(f"::{key}" for key in keys))

    def enter(self, lines):
        keys = [key for line in lines.split("\n") for key in (line, "::Enter") if key]
        return self._shell("terminalcp", "stdin", NAME, *keys)

    def read(self):
        return self._shell("terminalcp", "stdout", NAME, "24")


class TerminalcpServer(Terminal):
    def _call(self, action, **arguments):
        return self._do(Call("terminalcp", {"args": {"action": action, **arguments}}))

    def start(self, command):
        return self._call("start", name=NAME, command=command)

    def type(self, text):
        return self._call("stdin", id=NAME, data=text)

    def press(self, *keys):
        return self.type("".join(SEQUENCES[key] for key in keys))

    def enter(self, lines):
        return self.type(lines.replace("\n", "\r") + "\r")

    def read(self):
        return self._call("stdout", id=NAME, lines=24)


DRIVERS = {
    "tmux": Tmux,
    "screen": Screen,
    "terminalcp-cli": TerminalcpCli,
    "terminalcp": TerminalcpServer,
}


def open_terminal(arm, command):
    if arm not in DRIVERS:
        raise LookupError(f"to rehearse the arm {arm}, add it to DRIVERS in terminal_drivers.py")
    terminal = DRIVERS[arm]()
    yield from terminal.start(command)
    return terminal
