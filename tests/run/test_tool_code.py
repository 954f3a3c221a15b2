"""One run holds one version of the tool, however deep the change lies."""

import json
import os
import sys
import venv

import pytest

from helpers import plant

ON_PATH = '[arms.skill]\nkind = "cli"\ncommands = ["jars"]'


def program(path, text):
    plant(path, text).chmod(0o755)


def installed(site, name, version, requires=""):
    plant(site / name / "__init__.py", f"# {name}")
    info = site / f"{name}-{version}.dist-info"
    plant(info / "METADATA", f"Name: {name}\nVersion: {version}\n{requires}")
    plant(info / "RECORD", f"{name}/__init__.py,,\n")
    return info / "METADATA"


def an_imported_module(project, tools):
    project.write("server.py", "def main():\n    import os, shelf as s")
    project.write("shelf.py", "from deep.er import x")
    return project.write("deep/er.py", "x = 1"), project.write("unrelated.py", "")


def a_python(tools):
    venv.create(tools.parent, symlinks=True)
    program(tools / "jars", f"#!{tools}/python\nfrom jars.cli import main")
    return next(tools.parent.glob("lib/*/site-packages"))


def a_package(project, tools):
    site = a_python(tools)
    installed(site, "jars", "1")
    return plant(site / "jars/lazy.py"), installed(site, "other", "1")


def a_requirement(project, tools):
    site = a_python(tools)
    installed(site, "jars", "1", "Requires-Dist: glass\nRequires-Dist: other; extra == 'test'\n")
    installed(site, "glass", "1", "Requires-Dist: sand>=1\n")
    return installed(site, "sand", "1"), installed(site, "other", "1")


def an_editable_install(project, tools):
    source = tools.parent.parent / "checkout"
    plant(a_python(tools) / "jars.pth", f"{source}\n")
    return plant(source / "jars/cli.py"), plant(source / "tests/test_jars.py")


def a_binary_behind_two_launchers(project, tools):
    program(tools / "jars", '#!/bin/sh\n# not jars-old\nLOG=1 exec jars-real "$@"\n')
    program(tools / "jars-real", '#!/bin/bash\nexec "$(dirname "$0")/../lib/core" "$@"\n')
    for name in ("../lib/core", "jars-old"):
        program(tools / name, "\x7fELF 1")
    return tools / "../lib/core", tools / "jars-old"


def a_module_behind_a_launcher(project, tools):
    script = plant(tools.parent / "app/main.py", "import shelf")
    program(tools / "jars", f'#!/bin/sh\nexec {sys.executable} {script} "$@"\n')
    return plant(script.with_name("shelf.py")), plant(script.with_name("state.db"))


def a_javascript_import(project, tools):
    program(tools / "jars", "#!/usr/bin/env node\nrequire('../src/main')")
    plant(tools.parent / "src/main.js", "import { x } from '@jars/core/lib.js'")
    modules = tools.parent / "node_modules"
    plant(modules / "@jars/core/package.json", json.dumps({"name": "@jars/core"}))
    return plant(modules / "@jars/core/lib.js"), plant(modules / "other/index.js")


def a_platform_binary(project, tools):
    modules = tools.parent / "node_modules"
    manifest = {"name": "jars", "optionalDependencies": {"jars-linux": "*", "jars-darwin": "*"}}
    plant(modules / "jars/package.json", json.dumps(manifest))
    program(modules / "jars/jars.js", "#!/usr/bin/env node\n")
    program(modules / "jars-linux/bin/jars", "\x7fELF 1")
    tools.mkdir()
    (tools / "jars").symlink_to(modules / "jars/jars.js")
    return modules / "jars-linux/bin/jars", plant(modules / "other/index.js")


def a_binary_in_a_wheel(project, tools):
    site = a_python(tools)
    installed(site, "jars", "1")
    program(site / "jars/bin/jars", "\x7fELF 1")
    return site / "jars/bin/jars", plant(site / "jars/state")


def the_version_of_a_wheel(project, tools):
    site = a_python(tools)
    return installed(site, "jars", "1"), installed(site, "other", "1")


def typescript_by_its_compiled_name(project, tools):
    program(tools / "jars", "#!/usr/bin/env node\nimport { t } from '../src/tools.js'")
    return plant(tools.parent / "src/tools.ts"), plant(tools.parent / "src/other.ts")


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        an_imported_module,
        a_package,
        a_requirement,
        an_editable_install,
        a_binary_behind_two_launchers,
        a_module_behind_a_launcher,
        a_javascript_import,
        a_platform_binary,
        a_binary_in_a_wheel,
        the_version_of_a_wheel,
        typescript_by_its_compiled_name,
    ],
)
def test_resuming_notices_a_change_to_the_tool_and_no_other(stubbed, tmp_path, monkeypatch, make):
    tools = tmp_path / "env/bin"
    part, unrelated = make(stubbed, tools)
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{tools}")
    arm = "mcp"
    if make is not an_imported_module:
        arm = "skill"
        stubbed.configure(arms=ON_PATH)
    stubbed.tasks("def test_a(trial): ask(trial)")
    assert stubbed.run("--arm", arm).returncode == 0
    unrelated.write_text(unrelated.read_text().replace("1", "2") + "\n")
    assert stubbed.run("--arm", arm, "--trials", "2").returncode == 0
    part.write_text(part.read_text().replace("1", "2") + "\n")
    done = stubbed.run("--arm", arm, "--trials", "3")
    assert (done.returncode, len(stubbed.starts())) == (4, 2)
    assert f"arm {arm} has changed (the code of " in done.out
