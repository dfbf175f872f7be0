"""The OpenAPI document and docs/http.md, held against the server."""

import os
import re
import subprocess
import sys
from pathlib import Path

import schemathesis

from clickodds import errors

PAGE = Path(__file__).parents[2] / "docs" / "http.md"
CHECKS = ["not_a_server_error"]
CHECKS += [f"{part}_conformance" for part in ("status_code", "content_type", "response_schema")]


def test_every_example_works_and_its_reply_fits_the_schema(local):
    document, sent = local.get("/openapi.json").json(), 0
    schema = schemathesis.openapi.from_dict(document)
    for path in ("/learn", "/predict", "/rank", "/feedback"):
        for media_type, body in document["paths"][path]["post"]["requestBody"]["content"].items():
            examples = [{"json": example["value"]} for example in body.get("examples", {}).values()]
            for example in examples or [{"content": body["example"]}]:
                reply = local.post(path, headers={"content-type": media_type}, **example)
                reply.raise_for_status().read()
                schema[path]["POST"].validate_response(reply)
                sent += 1
    assert sent >= 15


def test_generated_requests_get_no_5xx_and_replies_that_fit(local, tmp_path):
    """Pausing is left out, as 503 is then the right reply. CLICKODDS_TEST_EXAMPLES runs longer."""
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{local.url}/openapi.json"]
    command += ["--checks", ",".join(CHECKS), "--exclude-path", "/learning/pause", "--seed", "1"]
    command += ["--phases", "fuzzing", "--generation-database", "none", "--no-shrink"]
    command += ["--max-examples", os.environ.get("CLICKODDS_TEST_EXAMPLES", "12")]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr


def test_the_docs_have_every_route_and_problem_type(local):
    page = PAGE.read_text()
    for path, operations in local.get("/openapi.json").json()["paths"].items():
        for method in operations:
            assert f"`{method.upper()} {path}`" in page
    for error in vars(errors).values():
        if hasattr(error, "kind") and error is not errors.InvalidSettings:
            assert re.search(rf"\| {error.status} \| `{error.kind}` \|", page), error


def test_the_commands_in_the_docs_work(local):
    for block in re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL):
        script = block.replace("localhost:8000", local.url).replace(
            "curl ", "curl -sSf --noproxy '*' "
        )
        subprocess.run(
            ["sh", "-ec", script], check=True, capture_output=True, cwd=local.folder.parent
        )
    assert local.model()["events"] > 0
