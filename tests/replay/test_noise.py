"""What a replay takes for noise, given the recorded text and today's plays."""

import base64
import json
import random
import string
import uuid
from datetime import UTC, datetime, timedelta

import pytest

from pytest_clivsmcp.replay.comparison import MOST_PLAYS
from pytest_clivsmcp.replay.noise import Machine, Seen, lines_of, unexplained

NOW = datetime.now(UTC)
THEN = NOW - timedelta(days=40, hours=5, minutes=17)


def diff(recorded, *plays, names=()):
    todays = [Seen(lines_of(play), NOW) for play in plays]
    return unexplained(Seen(lines_of(recorded), THEN), todays, Machine(names))


@pytest.mark.parametrize(
    ("recorded", "today"),
    [
        ("balance -250", "balance 250"),
        ('{"paid": true}', '{"paid": false}'),
        ('{"n": 1}', '{"n": "1"}'),
        ("shipped", "cancelled"),
        ("在庫は12個", "在庫は13個"),
        ("a\nb", "b\na"),
        ("a\nb", "a"),
        ("due 2024-03-01", "due 2024-03-02"),
        ("opens 09:00", "opens 09:05"),
        ("made 2024-03-01", f"made {NOW:%Y-%m-%d}"),
        (f"made {THEN:%Y-%m-%d}", f"made {NOW:%d/%m/%Y}"),
    ],
)
def test_what_the_plays_agree_on_is_a_change(recorded, today):
    assert diff(recorded, today, today)


@pytest.mark.parametrize(
    ("recorded", "first", "second"),
    [
        ("order ab12 is shipped", "order cd34 is cancelled", "order ef56 is cancelled"),
        ("ord-ab12", "inv-cd34", "inv-ef56"),
        ("ord-ab12", "cd34", "ef56"),
        ("took 31ms", "took 33s", "took 35s"),
        ("id ab12 (draft)", "id cd34", "id ef56"),
        ("a 1\nb 2\nc 3", "c 3\nb 5\na 1", "b 5\na 1\nc 3"),
        ("x, y, z", "z, x", "x, z"),
        ("at 11:00:01 ok", "at 12:00:01", "at 12:00:02"),
        (
            '[{"a":1,"b":2},{"a":3,"b":4}]',
            '[{"a":1,"b":4},{"a":3,"b":2}]',
            '[{"a":3,"b":2},{"a":1,"b":4}]',
        ),
    ],
)
def test_only_the_span_that_varies_is_masked(recorded, first, second):
    assert diff(recorded, first, second)


def test_the_diff_leaves_the_noise_out():
    plays = [f"id {each}\nstate cancelled" for each in ("cd34", "ef56")]
    assert diff("id ab12\nstate shipped", *plays) == ["- state shipped", "+ state cancelled"]


def test_json_is_compared_as_data():
    assert not diff('{"b": [1.0, "\\u00e9"], "a": null}', '{\n "a": null,\n "b": [1, "é"]\n}\n')


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%Y-%m-%d %H:%M",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%a %b %-d %H:%M:%S %Y +0000",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%b %e %H:%M",
        "%B %-d, %Y",
        "%m/%d/%Y, %-I:%M:%S %p",
        "%d.%m.%Y",
        "%H:%M",
        "INV-%Y%m%d-001",
        "page-%Y-%m-%dT%H-%M-%S-123Z.yml",
    ],
)
@pytest.mark.parametrize("ahead", [0, 7])
def test_a_moment_may_move_with_the_clock(form, ahead):
    recorded, today = (f"on {each + timedelta(ahead):{form}}." for each in (THEN, NOW))
    assert not diff(recorded, today)


def test_this_machines_names_stand_for_the_recordings():
    names = ["ci-7", "/home/runner/work/shop"]
    recorded = 'by ann@laptop.local in "~/my code/shop/bin/tool"'
    assert not diff(recorded, 'by ann@ci-7 in "/home/runner/work/shop/bin/tool"', names=names)
    assert diff(recorded, 'by ann@ci-7 in "/home/runner/work/shop/bin/other"', names=names)


def test_an_unchanged_tool_is_the_same_and_a_changed_value_never_is():
    rng = random.Random(1)
    makers = [
        lambda: rng.randbytes(4).hex(),
        lambda: str(uuid.UUID(bytes=rng.randbytes(16))),
        lambda: str(rng.randrange(1000, 99_999)),
        lambda: "".join(rng.choices(string.ascii_letters + string.digits + "-_", k=21)),
        lambda: base64.b64encode(rng.randbytes(17)).decode(),
        lambda: f"{rng.random():.3f}s",
    ]
    layouts = [
        json.dumps,
        lambda rows: json.dumps({"rows": rows}, indent=1),
        lambda rows: "\n".join("\t".join(map(str, row.values())) for row in rows),
        lambda rows: "\n".join("订单{id}是{name}，数量{n}".format(**row) for row in rows),  # noqa: RUF001
    ]

    def reply(rows, layout, new_id, is_shuffled):
        rows = [{"id": new_id(), **row} for row in rows]
        return layout(rng.sample(rows, len(rows)) if is_shuffled else rows)

    for _ in range(100):
        tool = (rng.choice(layouts), rng.choice(makers), rng.random() < 0.3)
        rows = [{"name": name, "n": rng.randrange(1, 999)} for name in ("ant", "bee", "cat", "dog")]
        recorded = reply(rows, *tool)
        plays = [reply(rows, *tool) for _ in range(MOST_PLAYS)]
        assert not diff(recorded, *plays), (recorded, plays)
        rng.choice(rows)["n"] *= -1
        plays = [reply(rows, *tool) for _ in range(MOST_PLAYS)]
        assert diff(recorded, *plays), (recorded, plays)
