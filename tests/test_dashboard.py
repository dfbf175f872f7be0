"""The dashboard and /docs, in headless Chromium against real servers."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from conftest import require
from servers import Server, eventually

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
MARKUP = '<img src=x onerror="alert(1)">'
expect.set_options(timeout=20_000)


def events(count):
    """The ad `good` is always clicked, and no `request` comes twice."""
    return [
        {
            "label": n % 4 == 0,
            "features": {
                "ad": f"poor{n % 30}" if n % 4 else "good",
                "request": f"r{n}",
                **({} if n % 4 else {"<script>": MARKUP, "17": 1}),
            },
        }
        for n in range(count)
    ]


@pytest.fixture(scope="module")
def browser():
    require(CHROMIUM, "chromium")
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", *QUIET]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A server that no test changes."""
    server = Server(tmp_path_factory.mktemp("dashboard") / "node")
    try:
        server.start().learn(events(2000))
        yield server
    finally:
        server.kill()


@pytest.fixture
def visit(browser):
    """Open a page. The test fails if it calls another origin, or logs an error not `expected`."""
    context, faults = browser.new_context(locale="en-US"), []

    def open_page(server, path="/", expected=()):
        def check_message(message):
            if message.type == "error" and not any(part in message.text for part in expected):
                faults.append(message.text)

        def check_request(request):
            if not request.url.removeprefix("blob:").startswith(server.url + "/"):
                faults.append(request.url)

        page = context.new_page()
        page.on("console", check_message)
        page.on("request", check_request)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.goto(server.url + path)
        return page

    yield open_page
    context.close()
    assert faults == []


def press(within, name):
    within.get_by_role("button", name=name, exact=True).first.click()


def figure(page, panel, name):
    term = page.get_by_role("term").and_(page.get_by_text(name, exact=True))
    return page.locator(f"#{panel} > div, #{panel} dl > div").filter(has=term).locator("dd").first


def set_hidden(page, hidden):
    """A headless browser has no tabs to switch between. Showing the page also refreshes it."""
    page.evaluate(
        """(value) => {
            Object.defineProperty(document, "hidden", { value, configurable: true });
            document.dispatchEvent(new Event("visibilitychange"));
        }""",
        hidden,
    )


def test_the_figures_are_the_models(visit, trained):
    page, recent = visit(trained), trained.model()["metrics"]["recent"]
    expect(figure(page, "tiles", "Events")).to_have_text("2,000")
    expect(figure(page, "tiles", "Log loss")).to_have_text(f"{recent['log_loss']:.3f}")
    expect(figure(page, "tiles", "Click rate")).to_have_text("25%")
    expect(page.locator("#welcome")).to_be_hidden()
    expect(page.locator("#fields tr:has(.badge) .name")).to_have_text(["request"])
    shown = page.locator("#weights .number")
    expect(shown).to_have_text([f"{w:+.3f}" for w in trained.model()["top_weights"].values()])


def test_an_empty_model_shows_a_command_that_fills_the_charts(visit, server):
    require(shutil.which("curl"), "curl")
    page = visit(server)
    expect(figure(page, "tiles", "Log loss")).to_have_text("–")
    expect(page.locator("#loss .empty")).to_be_visible()
    command = page.locator("#welcome pre").inner_text()
    subprocess.run(f"{command} --noproxy '*'", shell=True, check=True, capture_output=True)
    expect(page.locator("#welcome")).to_be_hidden()
    expect(page.locator(".chart.empty")).to_have_count(0)
    page.locator("#calibration .u-over").hover()
    expect(page.locator("#calibration .u-legend")).to_contain_text(re.compile(r"Observed\s*100%"))


def test_names_stay_text(visit, trained):
    page = visit(trained)
    name = next(name for name in trained.model()["top_weights"] if name.startswith("<script>"))
    assert MARKUP in name
    page.get_by_label("Event", exact=True).fill(json.dumps({"features": {"<script>": MARKUP}}))
    press(page, "Predict")
    for panel, text in (("weights", name), ("trial", name), ("fields", "<script>")):
        expect(page.locator(f"#{panel}").get_by_text(text, exact=True)).to_be_visible()
    expect(page.locator("main script, main img")).to_have_count(0)


def test_search_finds_weak_weights_and_keeps_what_is_typed(visit, trained):
    page = visit(trained)
    search = page.get_by_label("Search the weights")
    search.fill("=r199")
    with page.expect_response("**/snapshots?*"):
        set_hidden(page, False)
    page.keyboard.type("9")
    expect(page.locator("#weights .name")).to_have_text(["request=r1999"])
    search.fill("a&top=#")
    expect(page.locator("#weights tbody")).to_contain_text("No name contains this")
    search.fill("")
    expect(page.locator("#weights .name")).to_have_count(20)


def test_a_prediction_is_explained_or_refused_with_the_cause(visit, trained):
    page = visit(trained, expected=["status of 400", "status of 422"])
    box = page.get_by_label("Event", exact=True)
    expect(box).to_have_value(re.compile('"ad": "good"'))
    event = {"features": {"ad": "good"}}
    box.fill(json.dumps(event))
    press(page, "Predict")
    answer = trained.post("/predict?explain=true", json=event).json()
    expect(page.locator("output")).to_contain_text(f"{100 * answer['probability']:.3g}%")
    assert set(page.locator("#trial .name").all_inner_texts()) == {"bias", "ad=good"}
    for text, cause in (
        ("{", "JSON"),
        ("[]", "one event"),
        ('{"featurs": {}}', "features"),
        ('{"impression_id": 0}', "non-click"),
    ):
        box.fill(text)
        press(page, "Predict")
        expect(page.locator("#trial .error")).to_contain_text(cause)
        expect(page.locator("output")).to_be_hidden()
    assert trained.model()["impressions"]["tracked"] == 0


def test_the_token_is_asked_for_and_opens_every_control(visit, serve):
    server = serve(token="s3cret", app_token="app")
    server.http.headers["authorization"] = "Bearer s3cret"
    page = visit(server, expected=["status of 401", "status of 403"])
    for token, cause in (("wrong", "not the token"), ("app", "app token opens only")):
        page.get_by_label("Token").fill(token)
        press(page, "Open")
        expect(page.locator("#login .error")).to_contain_text(cause)
        expect(page.locator("main")).to_be_hidden()
    page.get_by_label("Token").fill(" s3cret ")
    page.keyboard.press("Enter")
    expect(page.locator("#welcome pre")).to_contain_text("Bearer $CLICKODDS_TOKEN")
    assert "s3cret" not in page.url + page.content()

    server.learn(events(8))
    page.reload()
    press(page, "Take a snapshot")
    row = page.get_by_role("row").filter(has_text="On request")
    with page.expect_download() as saving:
        press(row, "Download")
    kept = server.get(f"/snapshots/{saving.value.suggested_filename.split('.')[0]}")
    assert Path(saving.value.path()).read_bytes() == kept.content
    server.learn(events(4))
    with page.expect_download() as saving:
        press(page, "Download the model")
    assert Path(saving.value.path()).read_bytes() == server.get("/model/snapshot").content

    for answer, learned in (("dismiss", "12"), ("accept", "8")):
        page.once("dialog", lambda dialog, answer=answer: getattr(dialog, answer)())
        press(row, "Restore")
        expect(figure(page, "tiles", "Events")).to_have_text(learned)
    expect(page.get_by_text("Before a restore")).to_have_count(1)

    for button, paused in (("Pause", True), ("Resume", False)):
        press(page, button)
        expect(page.get_by_text("Learning is paused")).to_be_visible(visible=paused)
        assert server.model()["paused"] == paused


def test_a_silent_feed_is_announced(visit, serve):
    server = serve(join_window=1)

    def show(ids):
        server.post("/predict", json=[{"impression_id": id} for id in ids]).raise_for_status()

    page = visit(server)
    expect(page.locator("#state")).to_have_text("Live")
    show(range(100))
    server.post("/feedback", json=[{"impression_id": id} for id in range(50)])
    eventually(lambda: server.model()["events"] == 100)
    show(range(100, 300))
    expect(page.get_by_text("The click feed has gone silent")).to_be_visible()
    expect(figure(page, "joins", "Dropped")).to_have_text("200 (silence)")
    expect(figure(page, "joins", "Feedback joined")).to_have_text("50")


def test_a_lost_connection_is_announced_until_it_returns(visit, trained):
    page = visit(trained, expected=["net::ERR_"])
    page.context.set_offline(True)
    set_hidden(page, False)
    expect(page.locator("#unreachable").get_by_text("The service does not answer")).to_be_visible()
    page.context.set_offline(False)
    expect(page.locator("#unreachable")).to_be_hidden()


def test_a_cluster_shows_its_position_and_the_loss_of_valkey(visit, serve, valkey):
    store = valkey()
    server = serve(cluster=store.url)
    server.learn(events(4))
    page = visit(server, expected=["status of 503"])
    position = server.model()["log"]["position"]
    expect(page.locator("#log")).to_contain_text(f"cluster · log position {position} · lag 0")
    store.kill()
    expect(page.get_by_text("Storage is in trouble")).to_be_visible()
    expect(page.locator("#trouble span")).to_contain_text("Valkey")
    expect(page.locator("#unreachable")).to_be_hidden()


def test_polls_neither_overlap_nor_run_in_a_hidden_tab(visit, trained):
    page, held = visit(trained, "/healthz", expected=["status of 404"]), []
    page.clock.install()
    page.route("**/model?", lambda route: held.append(route))

    def polls_after(seconds):
        page.clock.fast_forward(seconds * 1000)
        page.wait_for_timeout(200)
        return len(held)

    page.goto(trained.url)
    eventually(lambda: polls_after(0) == 1)
    set_hidden(page, False)
    assert polls_after(10) == 1
    set_hidden(page, True)
    held[0].continue_()
    expect(page.get_by_text("No snapshots yet").or_(page.get_by_text("Scheduled"))).to_be_visible()
    assert polls_after(600) == 1
    set_hidden(page, False)
    eventually(lambda: polls_after(0) == 2)
    held[1].continue_()


def test_it_follows_the_theme_and_fits_a_phone(visit, trained):
    page = visit(trained)
    expect(page.locator("#weights .name")).to_have_count(20)
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).not_to_have_css("background-color", light)
    page.set_viewport_size({"width": 340, "height": 700})
    eventually(lambda: page.evaluate("document.documentElement.scrollWidth") <= 340)


def test_the_manual_can_try_a_request_out(visit, trained):
    page = visit(trained, "/docs")
    page.locator(".opblock-summary", has_text="/predict").click()
    press(page, "Try it out")
    press(page, "Execute")
    reply = page.locator(".live-responses-table .response")
    expect(reply.locator(".response-col_status")).to_have_text("200")
    expect(reply).to_contain_text('"probability"')


@pytest.mark.parametrize("path", ["/", "/docs", "/static/index.html"])
def test_pages_forbid_inline_script_and_framing(trained, path):
    policy = trained.get(path).raise_for_status().headers["content-security-policy"].split("; ")
    assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= set(policy)


@pytest.mark.parametrize("name", ["missing.js", "%2e%2e/pages.py", "vendor", "%00", "a" * 300])
def test_only_the_pages_own_files_are_served(trained, name):
    reply = trained.get(f"/static/{name}")
    assert (reply.status_code, reply.headers["content-type"]) == (404, "application/problem+json")


def test_the_guide_lists_every_metric(trained):
    guide = (Path(__file__).parents[1] / "docs/monitoring.md").read_text()
    names = re.findall(r"^# TYPE clickodds_(\w+)", trained.get("/metrics").text, re.MULTILINE)
    assert names
    assert [name for name in names if f"`{name}`" not in guide] == []
