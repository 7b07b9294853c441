"""The HTML report in Chromium, which is found on PATH."""

import json
import re

import pytest

# The least contrast of any visible text with the nearest opaque background behind it, as WCAG 2 defines it.
LEAST_CONTRAST = """() => {
  const channels = colour => colour.match(/[\\d.]+/g).map(Number);
  const linear = value => (value /= 255) <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4;
  const luminance = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
  const background = element => {
    const [r, g, b, alpha = 1] = channels(getComputedStyle(element).backgroundColor);
    return alpha == 1 ? [r, g, b] : background(element.parentElement).map((c, i) => c + alpha * ([r, g, b][i] - c));
  };
  const holdsText = element => [...element.childNodes].some(node => node.nodeType == 3 && node.data.trim());
  return Math.min(...[...document.querySelectorAll("main *:not(title)")].filter(holdsText).map(element => {
    const ink = getComputedStyle(element)[element instanceof SVGElement ? "fill" : "color"];
    const ratio = luminance(channels(ink)) / luminance(background(element));
    return Math.max(ratio, 1 / ratio);
  }));
}"""


def unfold(page):
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")


def overflow(page):
    return page.evaluate("document.documentElement.scrollWidth - innerWidth")


@pytest.fixture
def drift(ledger, readouts):
    a = readouts("a.jsonl", facts={"dtype": "float32", "chat_template": "system\nuser: {{ text }}\n"})
    b = readouts(
        "b.jsonl", scale=1.2, last="stop", facts={"dtype": "float32", "chat_template": "system\nhuman: {{ text }}\n"}
    )
    return ledger("verify", a, b, "--format", "html", code=1)


def test_the_page_has_the_verdict_plots_tokens_and_diffs(show, drift):
    page = show(drift)
    assert page.locator("h1").inner_text() == "DRIFT"
    assert page.locator(".causes li").first.bounding_box()["y"] < page.viewport_size["height"] / 2
    assert page.locator("figure svg").count() == 3
    for drawn in ("svg .bars", "svg .mean", "svg circle.over"):
        assert page.locator(drawn).first.bounding_box()["height"] > 0, drawn
    assert page.locator(".fork").first.locator("del, ins").all_inner_texts() == ["end", "stop"]
    assert page.locator(".changes .added mark").first.inner_text() == "human"


@pytest.fixture
def results(ledger, graded):
    return ledger("verify", graded("a.json"), graded("b.json", broken=50), "--margin=0.05", "--format=html", code=1)


@pytest.fixture
def speed(ledger, tmp_path):
    for name, factor in [("a.jsonl", 1.0), ("b.jsonl", 1.6)]:
        calls = [
            {"prompt_id": prompt, "total_duration_ms": (200 + repeat) * (factor if prompt == "short" else 1)}
            for prompt in ("short", "long")
            for repeat in range(20)
        ]
        (tmp_path / name).write_text("".join(json.dumps(call) + "\n" for call in calls))
    return ledger("verify", "a.jsonl", "b.jsonl", "--max-slowdown=1.2", "--format=html", code=1)


def edges(row, shape):
    box = row.locator(shape).bounding_box()
    return box["x"], box["x"] + box["width"]


def test_results_come_first_with_their_intervals_and_both_outputs_of_each_flip(show, results):
    page = show(results)
    assert page.locator("main > section h2").first.inner_text() == "Results"
    row = page.locator(".results tr.bad").first
    assert row.locator("td").all_inner_texts()[1:4] == ["0.75", "0.50", "moved"]
    interval, point, margin = (edges(row, shape) for shape in (".interval", "circle", "rect"))
    assert interval[0] < point[0] < point[1] < interval[1] < margin[0] < edges(row, ".origin")[0] < margin[1]
    flips = page.locator(".flips li")
    assert flips.count() == 50
    assert flips.first.locator(".removed, .added").all_inner_texts() == ["word is right", "word is wrong"]


def test_a_slow_group_is_drawn_past_the_bound(show, speed):
    row = show(speed).locator(".speed tr.bad").first
    assert "short" in row.inner_text()
    assert edges(row, "rect")[1] < edges(row, ".interval")[0]


@pytest.mark.parametrize("report", ["drift", "results", "speed"])
def test_it_reads_in_light_and_dark_at_any_width(show, request, report):
    page = show(request.getfixturevalue(report))
    unfold(page)
    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert page.evaluate(LEAST_CONTRAST) >= 4.5, scheme
    assert len(backgrounds) == 2
    for width in (360, 800, 1600):
        page.set_viewport_size({"width": width, "height": 800})
        assert overflow(page) <= 0, width


def test_hostile_text_stays_text(show, ledger, hostile):
    page = show(ledger(*hostile, "--format", "html", code=1))
    unfold(page)
    page.set_viewport_size({"width": 360, "height": 800})
    assert page.locator("script, img, a, [onerror]").count() == 0
    assert "<script>document.title='run'</script>" in page.inner_text("main")
    assert not re.search("[\x00\x1b\u202e]", page.content())
    assert overflow(page) <= 0


def test_a_million_tokens_make_a_small_page(show, ledger, readouts):
    size = {"sequences": 1000, "length": 1000}
    html = ledger(
        "verify", readouts("a.jsonl", **size), readouts("b.jsonl", scale=1.2, **size), "--format", "html", code=1
    )
    assert len(html.encode()) < 200_000
    assert "1,000,000 values" in show(html).inner_text("main")
