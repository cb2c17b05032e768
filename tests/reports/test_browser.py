"""Reports in a real browser. It is the one on PATH, and can resolve no host name."""

import shutil
import time
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pytest
from journeys import town
from pages import frames, gps_of, payload
from playwright.sync_api import sync_playwright
from searches import played, search_of

import nextstop

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ^NOTFOUND",
]
MARKUP = ["</script>", "<!--", "<b>x</b>", "<script>", "&amp;", "%{x}", "'\"\\", "$x$"]
INJECTED = "main :is(script, img, a), b:not(.figures b), text tspan[style]"

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not BROWSER, reason="needs chromium on PATH")]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER, args=FLAGS)


def until(page, condition):
    """Playwright's own wait evaluates text as code, which the page's policy forbids."""
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        page.wait_for_timeout(50)


@contextmanager
def opened(browser, path):
    """The drawn page. It must report no error and request nothing for as long as it is open."""
    page, faults, requests = browser.new_page(), [], []
    page.set_default_timeout(120_000)
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    until(page, lambda: faults or page.query_selector("body[data-drawn]"))
    assert faults == []
    yield page
    page.close()
    assert faults == []
    assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [path.as_uri()]


@pytest.fixture(scope="module")
def full(city, tmp_path_factory):
    """A report of every view but destinations, whose ids, models and title are all markup."""
    folder = tmp_path_factory.mktemp("full")
    gps, out = gps_of(city[1].take(np.arange(8)), MARKUP), folder / "out.parquet"
    nextstop.predict(gps, out, model="similarity", days=2, start="2024-04-26")
    backtest = nextstop.backtest(gps, models=["slot-mode", "user-mode"])
    backtest.measures["<b>x</b>"] = backtest.measures.pop("user-mode")
    search = search_of("similarity", {"neighbours": [1, 2, 3], "generate": ["snap", "likeliest"]})
    search = played(search, 5, lambda tried: tried["neighbours"] % 3 or None)
    shown = {"truth": gps, "data": gps, "users": MARKUP, "title": "</title><b>x</b>"}
    nextstop.report([out, backtest, search], folder / "full.html", **shown)
    return folder / "full.html"


@pytest.fixture(scope="module")
def page(browser, full):
    with opened(browser, full) as page:
        yield page


def test_every_view_is_drawn_under_the_warning(page):
    assert "where individual people are" in page.inner_text(".warning")
    for section in ("city", "people", "scores", "likeness", "contest", "search"):
        assert page.locator(f"#{section} .plot").count() > 0
    assert page.locator(".plot:not(:has(.trace, .hm image))").count() == 0
    for button in page.locator(":is(#scores, #contest) button").all():
        button.dispatch_event("click")
        assert button.get_attribute("aria-pressed") == "true"


def test_the_slider_moves_the_map_and_plays(page, full):
    city = payload(full)["city"]
    for frame in (3, 70):
        page.fill("#city input", str(frame))
        assert page.inner_text("#city output") == city["times"][frame]
        drawn = page.eval_on_selector("#city .map", "map => map.data[0]")
        places = zip(drawn["x"], drawn["y"], strict=True)
        assert dict(zip(places, drawn["customdata"], strict=True)) == frames(city)[frame]
    page.click("#city .play")
    page.click("#city .play")
    assert int(page.input_value("#city input")) != 70


def test_a_zoom_outlasts_the_slider_and_a_double_click_undoes_it(page):
    def span():
        low, high = page.eval_on_selector("#city .map", "map => map.layout.yaxis.range")
        return high - low

    area, whole = page.locator("#city .nsewdrag"), span()
    area.click(force=True)
    page.mouse.wheel(0, -100)
    until(page, lambda: span() != whole)
    page.fill("#city input", "9")
    assert span() < 0.95 * whole
    area.dblclick(force=True)
    until(page, lambda: span() == pytest.approx(whole))


def test_markup_stays_text_in_the_page_and_in_plots(page):
    assert page.inner_text("h1") == "</title><b>x</b>"
    assert set(page.locator("#people .choices button").all_inner_texts()) == set(MARKUP)
    assert set(page.locator("#likeness .ytick text").all_text_contents()) == set(MARKUP)
    assert "<b>x</b>" in page.locator("#contest .ytick text").all_text_contents()
    page.get_by_role("button", name="<b>x</b>").click()
    assert page.inner_text("#people .about h3") == "User <b>x</b>"
    heatmap = page.locator("#likeness .plot").nth(1)
    heatmap.locator(".nsewdrag").hover(position={"x": 5, "y": 5}, force=True)
    first = heatmap.locator(".ytick text").first.text_content()
    assert heatmap.locator(".hovertext").text_content() == f"{first} and {first}1.000"
    assert page.locator(INJECTED).count() == 0


def test_the_policy_stops_requests_and_other_scripts(browser, tmp_path):
    asked = []

    def answer(route):
        asked.append(route.request.url.rpartition("/")[2])
        route.fulfill(body="")

    attempt = """async (url) => {
        const image = Object.assign(new Image(), {src: url + "image"});
        await Promise.allSettled([image.decode(), fetch(url + "fetch", {mode: "no-cors"})]);
        const script = Object.assign(document.createElement("script"), {text: "window.ran = true"});
        document.body.append(script);
        return Boolean(window.ran);
    }"""
    (tmp_path / "bare.html").write_text("<body>")
    nextstop.report(search_of("similarity"), tmp_path / "report.html")
    url, outcomes = "https://mock.invalid/", {}
    with browser.new_page() as page:
        page.route(f"{url}*", answer)
        for name in ("report", "bare"):
            page.goto((tmp_path / f"{name}.html").as_uri())
            outcomes[name] = page.evaluate(attempt, url), sorted(asked)
    assert outcomes == {"report": (False, []), "bare": (True, ["fetch", "image"])}


def test_ranked_places_are_listed_and_drawn_as_text(browser, tmp_path):
    trips = town(users=1, days=2).set_column(0, "uid", pa.array(["<script>"] * 40))
    places = {"place": ["<b>x</b>", "<i>y"], "lat": [47.37, 47.38], "lng": [8.54, 8.55]}
    ranked = pa.table({"uid": ["<script>"] * 2, "trip": [4, 4], "rank": [1, 2], **places})
    path = tmp_path / "ranked.html"
    nextstop.report(ranked, path, truth=trips, history=trips, prefixes=trips[30:34])
    with opened(browser, path) as page:
        assert page.inner_text("#trips h3") == "User <script>, trip 4"
        assert page.locator("#trips td:nth-child(2)").all_inner_texts() == places["place"]
        assert page.locator("#trips .scatterlayer .trace").count() == 4
        page.locator("#trips .textpoint").last.hover(force=True)
        assert page.text_content("#trips .hovertext") == "1. <b>x</b>"
        assert page.locator(INJECTED).count() == 0
        assert "no interval" in page.inner_text("#scores")


def test_one_row_of_one_user_is_enough(browser, tmp_path):
    row = pa.table({"uid": [1], "d": [0], "t": [0], "x": [5], "y": [5]})
    nextstop.report(row, tmp_path / "one.html", truth=row)
    with opened(browser, tmp_path / "one.html") as page:
        assert page.locator("nav a").all_inner_texts() == ["The city", "People", "Scores"]
        assert "1.00" in page.inner_text("#scores .figures")
