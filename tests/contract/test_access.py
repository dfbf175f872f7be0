"""Tokens, Host and Origin."""

import re
import stat

import pytest

from clickodds.server.access import Access
from clickodds.settings import ServerSettings
from servers import StartFailed, free_port
from wire import refused

EVENT = {"label": 1, "features": {"ad": "a17"}}
APP_BODIES = {
    "/learn": EVENT,
    "/predict": EVENT,
    "/rank": {"candidates": []},
    "/feedback": {"impression_id": "a"},
}


def bearer(token):
    return {"authorization": f"Bearer {token}"}


def test_without_a_token_the_host_and_the_origin_are_checked(local):
    for method, path in (("POST", "/learn"), ("POST", "/learning/pause"), ("GET", "/model")):
        for headers in (
            {"host": "shop.example"},
            {"host": "localhost.shop.example"},
            {"host": "[", "origin": "http://["},
            {"host": "shop.example", "origin": "http://shop.example"},
            {"origin": "http://shop.example"},
            {"origin": "http://127.0.0.1:1"},
            {"origin": "null"},
        ):
            refused(local.request(method, path, json=EVENT, headers=headers), 403, "forbidden")
    assert (local.model()["events"], local.model()["paused"]) == (0, False)
    for headers in ({"origin": local.url}, {"host": "LOCALHOST:80"}, {"host": "[::1]:8000"}):
        local.post("/learn", json=EVENT, headers=headers).raise_for_status()
    assert local.get("/readyz", headers={"host": "10.0.0.7"}).is_success


def test_each_token_opens_its_routes_and_is_never_shown(serve):
    server = serve(token="secret-all", app_token="secret-app")
    for template, operations in server.get("/openapi.json").json()["paths"].items():
        path = template.replace("{id}", "none")
        for method in operations:
            if path in ("/healthz", "/readyz"):
                assert server.get(path).is_success
                continue
            body = APP_BODIES.get(path)
            for headers in ({}, bearer("secret-al"), {"authorization": b"Bearer \xff"}):
                reply = server.request(method, path, json=body, headers=headers)
                refused(reply, 401, "unauthorized")
                assert reply.headers["www-authenticate"] == "Bearer"
            reply = server.request(method, path, json=body, headers=bearer("secret-app"))
            assert reply.status_code == (200 if body else 403)
            reply = server.request(method, path, json=body, headers=bearer("secret-all"))
            assert reply.status_code not in (401, 403) and b"secret" not in reply.content
    headers = bearer("secret-all") | {"host": "odds.example"}
    assert server.get("/model", headers=headers).json()["events"] == 2
    refused(server.get("/model", headers=headers | {"origin": "http://shop.example"}), 403)
    for path in ("/static/%2e%2e/model", "/static/..%2f..%2fsettings.py", "/healthz/%2e%2e/model"):
        assert server.get(path).status_code in (401, 404)
    assert server.stop() == 0 and "secret" not in server.output
    assert not any(b"secret" in p.read_bytes() for p in server.folder.rglob("*") if p.is_file())


def test_a_token_is_generated_and_kept(serve):
    server = serve(app_token="app")
    path = server.folder / "token"
    token = path.read_text().strip()
    assert re.fullmatch(r"[\w-]{40,}", token) and stat.S_IMODE(path.stat().st_mode) == 0o600
    assert str(path) in server.output and token not in server.output
    refused(server.post("/learn", json=EVENT), 401)
    assert server.restart().get("/model", headers=bearer(token)).is_success


def test_the_password_of_a_cluster_is_never_shown(serve, valkey):
    store = valkey(requirepass="secret-word")
    server = serve(cluster=store.url.replace("//", "//:secret-word@"))
    server.learn(EVENT)
    with pytest.raises(StartFailed) as failure:
        serve(cluster=store.url.replace("//", "//:secret-typo@"))
    store.kill()
    replies = [
        server.post("/learn", json=EVENT),
        *map(server.get, ("/model", "/readyz", "/metrics")),
    ]
    shown = [str(failure.value), server.output, *(reply.text for reply in replies)]
    assert "secret" not in "".join(shown)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"token": "secret", "app_token": "secret"}, "app_token"),
        ({"token": "secret with blanks"}, "token"),
        (
            {"app_token": "secret", "cluster": f"valkey://127.0.0.1:{free_port()}"},
            "CLICKODDS_TOKEN",
        ),
    ],
)
def test_unusable_tokens_stop_the_start(serve, settings, named):
    with pytest.raises(StartFailed, match=named) as failure:
        serve(**settings)
    assert "secret" not in str(failure.value)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "odds.example", ""])
def test_off_loopback_a_token_is_required(tmp_path, host):
    access = Access(ServerSettings(host=host, data_dir=tmp_path))
    token = (tmp_path / "token").read_bytes().strip()
    assert access.refusal("/model", {b"host": b"localhost"}).status == 401
    assert not access.refusal("/model", {b"authorization": b"Bearer " + token})
