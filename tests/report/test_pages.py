"""The report in headless Chromium. No page may log a message or ask for anything but the file."""

import shutil

import pytest

from agentmw.report import write_report
from agentmw.runs import Store
from tests.report.parts import stored, watched
from tests.report.reports import (
    BRANCHING,
    CHUNKED,
    EMPTY,
    EXPLORED,
    GATED,
    MARKED,
    MARKUP,
    ODD,
    SPAWNED,
    STEPWISE,
    recorded,
    unusual,
)

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium on PATH")

# Chromium would otherwise spend two seconds of CPU on a software GPU and on a toolbar that nobody sees.
FLAGS = [
    "--disable-gpu",
    "--disable-software-rasterizer",
    "--disable-features=InitialWebUI,WebUIReloadButton,WebUIOmniboxPopup,WebUIOmniboxAimPopup",
]


# Playwright holds the thread's event loop while it runs, so it must stop before any other module's tests.
@pytest.fixture(scope="module")
def tab():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        yield browser.new_page(offline=True)


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    return {write: write(tmp_path_factory.mktemp("report")) for write in (recorded, unusual)}


@pytest.fixture
def view(tab, reports):
    with watched(tab, reports[recorded]) as viewer:
        yield viewer


@pytest.fixture
def odd(tab, reports):
    with watched(tab, reports[unusual]) as viewer:
        yield viewer


def test_the_overview_counts_the_store(view):
    view.open("overview")
    assert view.texts("nav a") == ["Overview", "Runs", "Searches", "Training", "Comparisons"]
    tiles = view.tiles()
    assert [tiles[key] for key in ("runs", "success", "model calls")] == ["5", "66.7%", "10"]
    assert view.traces("Model calls")[0]["x"] == [3, 2, 2, 3, 0]
    assert view.card("Most used").locator(".ytick").first.text_content().strip() == "find"
    assert ["v1", "1", "100%", "2"] in [row[:4] for row in view.rows("By policy")]
    assert ["reserved", "1", "33.3%", "100%"] in view.rows("The gate")
    assert [row[:3] for row in view.rows("Failing tools")] == [["notify", "1", "1"]]


def test_a_chunk_is_one_row_and_shows_what_did_not_run(view):
    view.open(f"run/{CHUNKED}")
    rows = {name: trace["y"] for name, trace in view.named("Timeline").items() if trace["y"]}
    assert rows == {"model": [0, 1], "action": [0], "failed": [0]}
    assert view.texts(".heard pre") == ["You run a desk.", "Help with A2."]
    assert view.texts(".action pre:first-child") == ["find(A2)", "notify(7)", "refund(A2)"]
    results = view.texts(".action pre:last-child")
    assert results[0] == "Déjà paid by C29" and results[2].startswith("(did not run)")


def test_a_gates_turns_say_who_took_them(view):
    view.open(f"run/{GATED}")
    assert view.named("Timeline")["small policy"]["y"] == [0]
    taken, reserved, _ = view.texts(".round p")
    assert taken.endswith("gate: taken at 95%") and reserved.endswith("reserved at 95% · the two agreed")


def test_the_search_tree_has_one_committed_path_with_probabilities(view):
    view.open(f"run/{SPAWNED}")
    states = view.named("Search tree")
    path = sorted(zip(states["committed"]["x"], states["committed"]["text"], strict=True))
    assert path == [
        (0, "start"),
        (1, "find_order(A1042) <b>82%</b>"),
        (2, "refund(order_id=A1042, reason=damage… <b>82%</b>"),
        (3, "reply in words <b>96.2%</b>"),
    ]
    assert states["tried"]["text"] == ["find_order(B2317) <b>1.6%</b>"]
    assert "find_order(A1042) 82%" in view.texts(".textpoint")


def test_decision_points_are_numbered_over_the_text(view):
    view.open(f"run/{STEPWISE}")
    assert view.texts(".tokens span") == BRANCHING["tokens"]
    assert (view.texts(".decision"), view.texts(".tokens sup")) == (["Do", "."], ["1", "2"])
    assert view.page.locator(".decision").first.get_attribute("title").endswith("score 3")


def test_searches_show_each_attempt_and_the_frontier(view):
    with Store(view.report.with_name("runs.db")) as store:
        scores = [step.score for step in list(store.runs())[EXPLORED].steps]
    view.open("searches")
    states = view.named("Discovery tree")
    assert sum(len(trace["x"]) for trace in states.values()) == len(scores)
    assert f"{max(scores):.5g}" in states["committed"]["text"]
    lines = view.named("Quality against calls")
    assert list(lines) == ["full-grid", "blind-depth", "halving", "adaptive"]
    assert (set(lines["full-grid"]["x"]), set(lines["full-grid"]["y"])) == ({len(scores) - 1}, {1})
    view.card("Search tree").get_by_role("link").click()
    view.wait(f"run/{SPAWNED}")


def test_training_curves_skip_gaps_and_start_before_the_first_step(view):
    view.open("training")
    assert view.texts("h2") == ["Loss", "Success", "Calibration"]
    loss, held_out = view.named("Loss")["training"], view.named("Success")["held out"]
    assert (loss["x"], loss["y"], held_out["x"], held_out["y"]) == ([1, 3], [2, 1], [0, 3], [0.125, 0.625])
    assert view.named("Calibration")["chosen"]["y"] == [1]


def test_a_comparison_gives_its_verdict_and_differences(view):
    view.open("comparisons")
    assert view.texts(".card b") == ["Not passed. "]
    success, rounds, *_ = view.rows("0-1 against 1-0")
    assert (success[:4], rounds) == (
        ["success", "100%", "50%", "-50 points"],
        ["rounds", "2", "1", "-1", "-1 to -1"],
    )


def test_an_address_that_names_nothing_still_shows_a_page(view):
    view.open("run/99")
    assert view.texts("main") == ["This report has no such run."]
    view.open("constructor")
    assert view.texts("[aria-current]") == ["Overview"]


@pytest.mark.parametrize(
    ("name", "places"),
    [
        ("overview", ["#store", ".ytick", "td"]),
        ("runs", ["td a", "td .clipped[title]"]),
        (f"run/{MARKED}", ["h1", ".tile", ".ytick", ".textpoint", ".heard", ".action", ".decision"]),
        ("searches", [".legendtext", "h2 a", ".textpoint"]),
        ("training", ["h1", "p"]),
        ("comparisons", ["h2", "p", "td"]),
    ],
)
def test_markup_stays_text(odd, name, places):
    odd.open(name)
    assert [place for place in places if not any(MARKUP in text for text in odd.texts(place))] == []
    assert odd.page.locator("img, i, main script, svg a, a:not([href^='#'])").count() == 0


def test_markup_stays_text_in_what_a_pointer_reveals(odd):
    odd.open(f"run/{MARKED}")
    hover = """(chart, name) => {
        Plotly.Fx.hover(chart, [{curveNumber: chart.data.findIndex(t => t.name === name), pointNumber: 0}]);
    }"""
    for title, name in [("Timeline", "model"), ("Search tree", "failed"), ("Discovery tree", "failed")]:
        odd.card(title).locator(".chart").evaluate(hover, name)
        assert MARKUP in odd.card(title).locator(".hovertext").text_content()


def test_a_run_without_steps_says_so(odd):
    odd.open(f"run/{EMPTY}")
    assert odd.tiles() == {"rounds": "0", "actions": "0"}
    assert "no committed model call" in odd.texts("main")[0]


def test_odd_values_are_shown_as_they_were_logged(odd):
    odd.open(f"run/{ODD}")
    assert odd.texts("h1") == ["odd ?"]
    assert odd.texts(".action pre:first-child") == [
        'early?(["a", 1])',
        'broken({"a": )',
        "listed([1])",
        "no()",
    ]
    assert odd.texts(".action pre")[1] == f'{{"value": NaN, "big": {2**70}}}'
    assert odd.texts(".round > pre") == ["only text", "x" * 2000 + "… (500 more characters)", "timed out"]


def test_runs_are_paged_sorted_and_filtered(odd):
    def press(label):
        odd.page.locator("button", has_text=label).dispatch_event("click")
        return odd.texts("td a")

    odd.open("runs")
    assert odd.texts("td a")[3] == "task 109" and len(press("Previous")) == 50
    assert press("Next")[0] == "task 62" and press("Next") == press("Next")
    assert odd.texts(".controls span") == ["113 runs, page 3 of 3"]
    assert press("reward")[:2] == ["task 109", "task 108"]
    assert press("reward")[:2] == ["task 0", "task 1"]

    odd.page.fill("input", "TICKET id10")
    press("task")
    assert press("task") == ["task 10", *(f"task {n}" for n in range(100, 110))]
    odd.page.get_by_role("link", name="task 107").click()
    odd.wait("run/107")
    assert odd.texts(".round pre") == ["reply 107"]
    odd.page.go_back()
    odd.wait("runs")
    assert odd.texts(".controls span") == ["11 runs, page 1 of 1"]
    odd.page.fill("input", "nothing")
    assert odd.texts(".controls span") == ["0 runs, page 1 of 1"]
    odd.page.fill("input", "")


@pytest.mark.usefixtures("without_plotly")
def test_an_empty_store_says_how_to_fill_it(tab, tmp_path):
    write_report(stored(tmp_path / "runs.db"), tmp_path / "report.html")
    with watched(tab, tmp_path / "report.html") as view:
        view.open("overview")
        assert "There are no runs" in view.texts("main")[0]
