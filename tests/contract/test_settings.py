"""Where the settings of `serve` come from, which are stored, and their page in the docs."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from clickodds.cli.configuration import configured
from clickodds.errors import InvalidSettings
from clickodds.settings import ServerSettings
from servers import StartFailed

PAGE = Path(__file__).parents[2] / "docs" / "settings.md"
EVENT = {"label": 1, "features": {"a": "x", "zip": 12}}


def test_flags_come_before_variables_and_those_before_the_file(serve, tmp_path):
    file = tmp_path / "settings.toml"
    text = 'l2 = 0.25\nt0 = 3\nmax-features = 999\ncrosses = [["a", "b"], "c:d"]\n'
    file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    variables = {
        "CONFIG": str(file),
        "L2": "0.125",
        "T0": "2",
        "CATEGORICAL": "zip,id*",
        "RATE": "",
    }
    server = serve(env={f"CLICKODDS_{n}": v for n, v in variables.items()}, l2=1e-6)
    expected = {"l2": 1e-6, "t0": 2, "max_features": 999}
    expected |= {"crosses": ["a:b", "c:d"], "categorical": ["zip", "id*"]}
    assert server.model()["settings"].items() >= expected.items()


def test_stored_settings_hold_until_others_are_given(serve_on_either_log):
    server = serve_on_either_log(crosses="a:zip", t0=5, join_window=77)
    del server.settings["crosses"], server.settings["t0"], server.settings["join_window"]
    server.learn(EVENT)
    weights, stored = server.weights(), server.model()["settings"]
    assert (stored["crosses"], stored["t0"], stored["join_window"]) == (["a:zip"], 5, 77)
    with pytest.raises(StartFailed, match="rule: the model was trained with auto"):
        server.restart(rule="plain", t0=9)
    server.restart(crosses="", l2=0)
    assert server.model()["settings"] == stored | {"crosses": [], "l2": 0}
    assert server.weights() == weights


@pytest.mark.parametrize("rate", ["0", "-1", "nan"])
def test_a_bad_rate_stops_the_start(serve, rate):
    with pytest.raises(StartFailed, match=r"\Aclickodds: rate: .*\n\Z"):
        serve(rule="plain", rate=rate)


def test_a_start_that_cannot_work_says_why(local):
    for settings, message in (
        ({"rate": 0.1}, "rate: the rule auto"),
        ({"port": local.settings["port"]}, "choose another --host or --port"),
        ({"folder": local.folder}, "in use|another"),
    ):
        command = [sys.executable, "-m", "clickodds", "serve"]
        flags = {"port": 0, "folder": local.folder.with_name("unused")} | settings
        command += [f"--{n.replace('folder', 'data-dir')}={v}" for n, v in flags.items()]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert result.returncode == 1 and re.search(message, result.stderr.splitlines()[-1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"prot = 1", "prot: no such setting"),
        (b"port = 70000", "port: "),
        (b"crosses = 'ab'", "crosses: a cross is two field names"),
        (b"crosses = '[oops'", "crosses: "),
        (b"port: 1", "not TOML"),
        ("port = 1".encode("utf-16"), "not TOML"),
        (None, "no such file"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, text, message):
    if text:
        (tmp_path / "settings.toml").write_bytes(text)
    with pytest.raises(InvalidSettings, match=message):
        configured(None, tmp_path / "settings.toml")


def test_the_help_and_the_docs_have_every_setting():
    command = [sys.executable, "-m", "clickodds", "serve", "--help"]
    flags = re.findall(r"--([\w-]+)", subprocess.check_output(command, text=True))
    assert {flag.replace("-", "_") for flag in flags} >= ServerSettings.model_fields.keys()
    rows = dict(re.findall(r"^\| `(\w+)` \| (.*?) \|", PAGE.read_text(), re.MULTILINE))
    defaults = ServerSettings().model_dump(mode="json")
    assert rows.keys() == defaults.keys()
    for name, default in defaults.items():
        if default is not None:
            assert json.loads(rows[name].split("`")[1]) == default, name


def test_the_file_in_the_docs_is_valid(tmp_path):
    (tmp_path / "file").write_text(re.search(r"```toml\n(.*?)```", PAGE.read_text(), re.DOTALL)[1])
    assert configured(None, tmp_path / "file").crosses == ["country:ad", "device:ad"]
