"""A bad task is caught before it is paid for."""

import pytest

from helpers import assert_refused

GOOD = """
def test_good(trial):
    ask(trial, write={"a.txt": "x"})
    trial.read_text("a.txt")
"""
ECHOED = 'def test_echoed(trial): assert "blue" in ask(trial, answer="blue").answer'


@pytest.mark.parametrize(
    "body",
    [
        "ask(trial)",
        "trial.arm == 'skill' and pytest.skip(); ask(trial)",
        "trial.arm == 'mcp' and pytest.skip(); ask(trial)",
        "(trial.workdir / 'a').touch(); ask(trial); trial.read_text('a')",
        "trial.check('is quiet', 'error' not in ask(trial).answer)",
    ],
)
def test_a_task_that_passes_with_no_work_is_refused(stubbed, body):
    stubbed.tasks(f"{GOOD}\ndef test_bad(trial): {body}", may_do_nothing=False)
    assert_refused(stubbed, stubbed.run(), "the task bad passes when the agent does and says")
    assert stubbed.starts() == []


@pytest.mark.parametrize("check", ["assert anser", "import absent", "trial.raed_text('a')"])
def test_a_check_that_can_only_crash_is_refused(stubbed, check):
    stubbed.tasks(f"def test_typo(trial): ask(trial); {check}", may_do_nothing=False)
    assert_refused(stubbed, stubbed.run(), "the task typo has a bug in its checks")


def test_a_crash_that_the_agents_work_would_prevent_is_no_bug(stubbed):
    source = """
        def test_imports(trial, monkeypatch):
            ask(trial, write={"solution.py": ""})
            monkeypatch.syspath_prepend(trial.workdir)
            import solution

        def test_evaluates(trial):
            assert eval(ask(trial, answer="1").answer or "nothing") == 1

        def test_finds(trial):
            for word in ask(trial).answer.split():
                last = word
            assert last == "done"
    """
    stubbed.tasks(source, may_do_nothing=False)
    assert stubbed.run("--arm", "mcp").returncode == 0


@pytest.mark.parametrize("scope", ["session", "module"])
def test_the_tries_and_the_trials_share_their_fixtures(stubbed, scope):
    fixture = f"""
@pytest.fixture(scope="{scope}", autouse=True)
def data(tmp_path_factory):
    tmp_path_factory.mktemp("data", numbered=False)
"""
    stubbed.tasks(GOOD + fixture, may_do_nothing=False)
    assert stubbed.run("--arm", "mcp").returncode == 0


@pytest.mark.parametrize("workers", ["0", "2"])
def test_the_first_trial_may_be_in_another_file_than_the_last_try(stubbed, workers):
    stubbed.tasks(GOOD, may_do_nothing=False)
    stubbed.write("tasks/other.md", '---\nchecks: [{file: a}]\n---\n{"write": {"a": "x"}}')
    stubbed.run("--arm", "mcp", "-n", workers)
    assert stubbed.outcomes() == {"good[mcp-1]": "clean", "other[mcp-1]": "clean"}


def test_a_markdown_task_too_unless_it_is_marked(stubbed):
    task = "---\nsetup: touch a\nchecks: [{file: a}]\n%s---\n{}"
    stubbed.write("tasks/bad.md", task % "")
    assert_refused(stubbed, stubbed.run("--arm", "mcp"), "the task bad passes", "may_do_nothing")
    stubbed.write("tasks/bad.md", task % "may_do_nothing: true\n")
    assert stubbed.run("--arm", "mcp").returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["0", "2"])
def test_the_tries_leave_no_trace(stubbed, workers):
    stubbed.tasks(
        GOOD
        + """
@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return tmp_path_factory.mktemp("shared")

class TestGroup:
    def test_parts(self, trial, shared, tmp_path, subtests, record_property):
        record_property("seen", 1)
        answer = ask(trial).answer
        print("printed", answer or "by the stand-in")
        with subtests.test():
            assert answer == "done"
""",
        may_do_nothing=False,
    )
    done = stubbed.run("--arm", "mcp", "-n", workers, "-rA")
    assert (done.returncode, len(stubbed.starts())) == (0, 2)
    assert stubbed.outcomes() == {"good[mcp-1]": "clean", "parts[mcp-1]": "clean"}
    assert [verdict for verdict, _ in stubbed.junit().values()] == ["passed"] * 2
    assert (stubbed.root / "junit.xml").read_text().count('"seen"') == 1
    assert "stand-in" not in done.out and not (stubbed.folder() / "attempts").exists()


def test_a_prompt_that_gives_the_answer_away_is_pointed_out_once(stubbed):
    stubbed.tasks(f"{GOOD}\n{ECHOED}", may_do_nothing=False)
    done = stubbed.run("--arm", "mcp")
    assert done.returncode == 0
    assert "the task echoed passes when the agent only repeats the prompt" in done.out
    assert "the task good" not in done.out
    assert "repeats the prompt" not in stubbed.run("--arm", "mcp", "--trials", "2").out


@pytest.mark.slow
def test_tasks_that_nothing_has_shown_to_be_possible_are_named(stubbed):
    def source(file):
        return f"""
            def test_a(trial):
                trial.run('{{"write": {{"{file}": ""}}}}', rehearsal=lambda prompt, arm: iter(()))
                trial.read_text("{file}")

            def test_b(trial):
                assert ask(trial).answer == "never"
        """

    said = "no rehearsal has shown that these tasks can be done: "
    stubbed.tasks(source("one"), may_do_nothing=False)
    stubbed.run("--arm", "mcp", "--rehearse", run="rehearsal")
    assert f"{said}b\n" in stubbed.run("--arm", "mcp").out
    stubbed.tasks(source("two"), may_do_nothing=False)
    assert f"{said}a, b\n" in stubbed.run("--arm", "mcp", run="changed").out


@pytest.mark.slow
def test_doctor_tries_every_task(stubbed):
    stubbed.configure(
        "optional_tiers = [3]", arms='[arms.skill]\nkind = "cli"\ncommands = ["notes"]'
    )
    stubbed.tasks(GOOD + ECHOED, may_do_nothing=False)
    done = stubbed.cli("doctor", "notes")
    assert done.returncode == 0 and "fails the 2 tasks tried" in done.out
    assert "the task echoed passes when" in done.out and "no rehearsal has shown" in done.out
    more = "@pytest.mark.trial(tier=3)\ndef test_bad(trial): ask(trial)\ndef test_odd(trial): 1 / 0"
    stubbed.tasks(GOOD + more, may_do_nothing=False)
    done = stubbed.cli("doctor", "notes")
    text = " ".join(done.out.split())
    assert done.returncode == 1 and "FAULT notes: the task bad passes" in text
    assert "the task odd does not get as far as the agent: ZeroDivisionError" in text
    stubbed.tasks("import absent")
    assert "No module named 'absent'" in " ".join(stubbed.cli("doctor", "notes").out.split())
    assert stubbed.starts() == [] and not (stubbed.experiment / "runs").exists()


def test_a_skipped_task_is_not_waited_for(stubbed):
    stubbed.tasks(f"{GOOD}\n@pytest.mark.skip\ndef test_b(trial): ask(trial)", may_do_nothing=False)
    done = stubbed.run("--arm", "skill,mcp")
    assert "Skipped by the task itself, in one arm or more: b." in done.out
    assert (done.returncode, "not run" in done.out) == (0, False)
