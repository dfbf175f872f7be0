"""The README's first screen, run as it is written."""

import json
import re
import subprocess
from pathlib import Path

README = (Path(__file__).parents[1] / "README.md").read_text()


def test_the_curl_commands_lead_to_the_prediction_that_is_shown(server):
    commands = re.findall(r"^curl .*", README, re.MULTILINE)
    address = server.url.removeprefix("http://")
    replies = [
        json.loads(subprocess.check_output(line.replace("localhost:8000", address), shell=True))
        for line in commands
    ]
    assert [reply.get("events") for reply in replies] == [1, 2, None]
    assert str(replies[-1]["probability"]).startswith(
        re.search(r'"probability":([\d.]+?)\.\.\.', README)[1]
    )
