"""The unit is checked without systemd running it."""

import re
import shlex
import shutil
import subprocess

import pytest

from harness import BINARY, ROOT, run_belfry

from .shipped import DEPLOY

UNIT = (DEPLOY / "belfry.service").read_text()

needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="there is no systemd here")


def analyze(folder, *arguments):
    unit = folder / "belfry.service"
    unit.write_text(UNIT.replace("/usr/bin/belfry", str(BINARY)))
    done = subprocess.run(["systemd-analyze", *arguments, unit], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def commands(key, config_file):
    lines = re.findall(rf"(?m)^{key}=/usr/bin/belfry (.*)", UNIT)
    return [shlex.split(line.replace("/etc/belfry/belfry.toml", shlex.quote(str(config_file)))) for line in lines]


@needs_systemd
def test_systemd_accepts_every_line(tmp_path):
    status, output = analyze(tmp_path, "verify", "--man=no")
    # An unknown key is only a warning, and the machine's other units may have some too.
    assert status == 0 and "belfry" not in output, output


@needs_systemd
def test_systemd_rates_its_exposure_at_most_2_of_10(tmp_path):
    status, output = analyze(tmp_path, "security", "--offline=yes", "--threshold=20")
    assert status == 0, output


def test_its_commands_take_the_shipped_configuration_and_refuse_a_bad_one(tmp_path):
    file = tmp_path / "belfry.toml"
    [start], [check] = commands("ExecStart", file), commands("ExecReload", file)
    shutil.copy(ROOT / "config/belfry.toml", file)
    assert run_belfry(*check)[0] == 0
    file.write_text("misspelt = 1\n")
    for command in start, check:
        status, output = run_belfry(*command, cwd=tmp_path)
        assert status == 1 and "misspelt" in output
