"""What a replay writes, and when it fails, given the recorded replies and today's."""

import json
import random
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from helpers import plant
from made_up import result
from pytest_clivsmcp import Reply, Surface, Tokens, ToolCall, Transcript, Turn
from pytest_clivsmcp.replay.playback import POLLING_PAUSE_SECONDS, Playback, RecordedTrial
from pytest_clivsmcp.scoring.tool_names import written_in
from pytest_clivsmcp.store.run_folder import RunFolder

OLD_ROOT = "/var/tmp/cvm-0123456789ab"
NEW_ROOT = Path("/tmp/cvm-ba9876543210")


def shell(command, reply="", **fields):
    return ToolCall(
        name="Bash", input={"command": command}, command=command, result=reply, **fields
    )


def mcp(tool, reply="", **arguments):
    return ToolCall(name=f"mcp__s__{tool}", input=arguments, result=reply)


def write(content):
    return ToolCall(name="Write", input={"content": content}, result="Written.")


@pytest.fixture
def replay(tmp_path):
    """Play the calls against today's replies. A call with no new reply gets its recorded one."""

    def play(calls, replies, answer="Done.", prompts=("Go.", "Go."), env=None):
        calls = [call.model_copy(update={"turn": turn}) for turn, call in enumerate(calls)]
        turns = [Turn(model="m", tokens=Tokens())] * (len(calls) + 1)
        passed = result("arm", seconds=0)
        slot = RunFolder(tmp_path).slot(passed.key)
        plant(slot.transcript, json.dumps({"cwd": f"{OLD_ROOT}/work"}))
        plant(slot.prompt, prompts[0])
        launch = SimpleNamespace(
            surface=Surface(kind="both", tools=[], commands=["t"], servers=["s"]),
            workdir=NEW_ROOT / "work",
            folder=SimpleNamespace(root=NEW_ROOT),
            prompt=prompts[1],
            env=env or {},
        )
        recorded = Transcript(turns=turns, tool_calls=calls, answer=answer)
        playback = Playback(RecordedTrial(slot, passed, []), recorded, launch)
        script = playback.play("", "arm")
        played = SimpleNamespace(calls=[])
        todays = iter(replies)
        reply = None
        try:
            while True:
                call = script.send(reply).call
                played.calls.append(call)
                reply = next(todays, call.result)
                reply = reply if isinstance(reply, Reply) else Reply(reply)
        except StopIteration as stop:
            played.answer = stop.value
        played.written = [written_in(call) for call in played.calls]
        played.handles = playback.handles()
        played.failure = playback.failure(Transcript())
        return played

    return play


def test_the_folder_id_port_and_secret_are_todays(replay):
    command = f"t get http://127.0.0.1:40123/r-0123456789ab -o {OLD_ROOT}/work/a [redacted:KEY]"
    prompts = ("See http://127.0.0.1:40123.", "See http://127.0.0.1:9876.")
    played = replay([shell(command)], [], prompts=prompts, env={"KEY": "s3cret"})
    assert played.written == [
        f"t get http://127.0.0.1:9876/r-ba9876543210 -o {NEW_ROOT}/work/a s3cret"
    ]


@pytest.mark.parametrize(
    ("old", "used", "new", "expected"),
    [
        ("Created order ab12cd34", "ab12cd34", "Created order 99887766", "99887766"),
        ("Created order ab12cd34", "ab12cd34", '{"ok": true, "id": "ff00ee11"}', "ff00ee11"),
        ("Created order ab12cd34", "ab12cd34", "New: ord_5f5f5f5f5f5f5f", "ord_5f5f5f5f5f5f5f"),
        ("Started brave-otter", "brave-otter", "Started calm-heron", "calm-heron"),
        (
            "at T0o+e1a11y/uwnEDP7+gn=",
            "T0o+e1a11y/uwnEDP7+gn=",
            "at 7mkMXl/Bws2aaaa5Y==",
            "7mkMXl/Bws2aaaa5Y==",
        ),
        ("at eyJvZmZzZXQiOiA1fQ==", "eyJvZmZzZXQiOiA1fQ==", "at c_86eb12", "c_86eb12"),
        ('{"id": "ab12cd34"}', "ab12cd34", '{"id": "ff00ee11", "by": "99887766"}', "ff00ee11"),
        ('{"id": "V1StGXR8_Z5-"}', "V1StGXR8_Z5-", '{"id": "-k3JdHi6B9myT"}', "-k3JdHi6B9myT"),
        ("订单ab12cd34已创建", "ab12cd34", "订单99ff8877已创建", "99ff8877"),
        ("Made 7", "7", "Made 12", "12"),
        ("Made ID-4821", "4821", "Made ID-9930", "9930"),
        ("Made 4821", "fix-4821", "Made 9930", "fix-9930"),
        (f"commit {'a1' * 20}", "a1a1a1a", f"commit {'b2' * 20}", "b2b2b2b"),
        ("token [redacted]", "[redacted]", "token abc123def456", "abc123def456"),
        ("Save [ref=e2]\nQuit [ref=e3]", "e3", "Save [ref=e3]\nQuit [ref=e4]", "e4"),
        (
            '[{"id": 101, "title": "a"}, {"id": 102, "title": "b"}]',
            "102",
            '[{"title": "b", "id": 555}, {"title": "a", "id": 102}]',
            "555",
        ),
    ],
)
def test_an_id_that_the_tool_hands_out_is_mapped(replay, old, used, new, expected):
    played = replay([shell("t make", old), shell(f"t use {used}")], [new], answer=f"It is {used}.")
    assert (played.failure, played.written[1]) == (None, f"t use {expected}")
    assert played.answer == f"It is {expected}."


@pytest.mark.parametrize(
    ("old", "new", "is_a_handle"),
    [("A48213", "A90577", True), ("TASK-1", "TASK-2", False), ("A48213", "ord-A90577", False)],
)
def test_only_a_wholly_new_id_is_noise_without_measuring(replay, old, new, is_a_handle):
    played = replay([mcp("make", f"Made {old}"), mcp("use", id=old)], [f"Made {new}"])
    assert played.handles == ({new: old} if is_a_handle else {})


def test_a_number_stays_a_number(replay):
    played = replay([mcp("make", "id 41"), mcp("use", id=41)], ["id 97"])
    assert played.calls[1].input == {"id": 97}


@pytest.mark.parametrize(
    "new",
    [
        "Shelf AMBER holds 1,200 bolts.",
        '{"shelf": "amber", "quantity": 1200.0}',
        "amber: 1200pcs (took 31 ms)",
        "bolts: 1200pcs on amber",
        "nails 340 jade\nbolts 1200 amber",
    ],
)
def test_after_a_reworded_reply_the_recorded_answer_is_played(replay, new):
    played = replay([mcp("get", "bolts: 1200 on amber"), write("1200 amber")], [new])
    assert (played.failure, played.written[1]) == (None, "1200 amber")


@pytest.mark.parametrize("new", [Reply("no such table", is_error=True), "Error: no such table"])
def test_a_new_failure_names_the_call(replay, new):
    played = replay([shell("t list", "bolts 120"), write("120")], [new])
    assert played.failure.startswith("recorded call 1 (t list) worked, and now fails")
    assert played.written == ["t list"]


def test_what_the_model_knew_or_chose_is_not_taken_from_a_reply(replay):
    command = "for n in 1; do t get 555 --limit 100 | head -5 2>&1; done"
    calls = [shell("t list", "done for 555: 100 rows, 5 shown, 2 hidden"), shell(command)]
    played = replay(calls, ["ok"], prompts=("Get 555.", "Get 555."))
    assert (played.failure, played.written[1]) == (None, command)


def test_a_duration_is_not_carried_into_a_count_that_equals_it(replay):
    assert replay([shell("t go", "took 3 ms")], ["took 5 ms"], answer="3 rows").answer == "3 rows"


def test_a_call_that_failed_may_fail_again_or_be_mended(replay):
    calls = [shell("t gte", "did you mean 404x", is_error=True), write("404x")]
    assert replay(calls, [Reply("bad", is_error=True)]).failure is None
    assert replay(calls, ["fine"]).written[1] == "404x"


@pytest.mark.parametrize(
    ("new", "written"),
    [
        ("saved to: /tmp/s/tool-results/new.txt", ["t list", "/tmp/s/tool-results/new.txt", "987"]),
        ("total 987", ["t list", "987"]),
    ],
)
def test_a_saved_reply_is_read_where_it_is_now(replay, new, written):
    path = f"{OLD_ROOT}/home/tool-results/old.txt"
    read = ToolCall(name="Read", input={"file_path": path}, result="1\ttotal 987")
    played = replay([shell("t list", f"saved to: {path}"), read, write("987")], [new])
    assert (played.failure, played.written) == (None, written)


def test_new_ids_in_any_layout_never_fail_an_unchanged_tool(replay):
    rng = random.Random(1)
    layouts = [json.dumps, lambda rows: json.dumps(rows, indent=1), str]
    layouts.append(lambda rows: "\n".join("\t".join(map(str, row.values())) for row in rows))
    makers = [lambda: rng.randbytes(4).hex(), lambda: str(rng.randrange(1000, 99_999))]
    for _ in range(200):
        layout, new_id = rng.choice(layouts), rng.choice(makers)
        rows = [{"name": rng.choice("ab") * 3, "n": rng.randrange(100, 999)} for _ in range(5)]
        old, new = ([{"id": new_id(), **row} for row in rows] for _ in range(2))
        pick = rng.randrange(5)
        calls = [mcp("list", layout(old)), mcp("get", id=old[pick]["id"])]
        played = replay(calls, [layout(new)], answer=str(old[pick]["n"]))
        assert (played.failure, played.written[1]) == (None, new[pick]["id"]), layout(old)
        assert played.answer == str(old[pick]["n"])


def test_it_pauses_only_before_a_call_that_the_model_repeated(replay, monkeypatch):
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    replay([shell("t start"), shell("t look"), shell("t type"), shell("t look")], [])
    assert pauses == [POLLING_PAUSE_SECONDS] * 2
