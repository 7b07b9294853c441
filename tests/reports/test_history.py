"""The history page of `ledger log` in Chromium."""

import json

import pytest
from conftest import HOSTILE
from test_page import LEAST_CONTRAST, overflow, unfold

# The middle of each element on the screen, in the order of the page.
MIDDLES = """elements => elements.map(element => {
  const box = element.getBoundingClientRect();
  return [box.x + box.width / 2, box.y + box.height / 2];
})"""


@pytest.fixture
def history(ledger, tmp_path):
    """Imports each record as a run of one name, and returns the page."""

    def page_of(records, name="eval"):
        for record in records:
            (tmp_path / "record.json").write_text(json.dumps(record))
            ledger("import", "record.json", "--name", name, code=0)
        return ledger("log", "--name", name, "--format", "html", code=0)

    return page_of


def record(accuracy, *, torch="2.4.0", rate=100.0, seed=0, **more):
    facts = {"model": "org/tiny", "packages": {"torch": torch, "rich": f"13.{seed}"}, "seed": seed}
    return facts | {"accuracy": accuracy, "tokens_per_second": rate} | more


UPGRADE = [
    record(0.75),
    record(0.76, seed=1),
    record(0.60, torch="2.5.0", rate=130.0, seed=2),
    record(0.61, torch="2.5.0", rate=131.0, seed=3),
]


def test_the_mark_lies_between_the_runs_whose_stacks_differ_and_leads_to_the_change(history, show):
    page = show(history(UPGRADE))
    assert "The stack changed once" in page.inner_text("header")
    for section, name, rises in [("#results", "accuracy", False), ("#speed", "tokens_per_second", True)]:
        plot = page.locator(f"{section} figure").first
        assert plot.locator("h3").inner_text().startswith(name)
        dots = plot.locator("circle").evaluate_all(MIDDLES)
        ((mark, _),) = plot.locator(".mark line").evaluate_all(MIDDLES)
        assert len(dots) == 4 and dots[0][0] < dots[1][0] < mark < dots[2][0] < dots[3][0]
        assert (dots[2][1] < dots[1][1]) == rises

    # A dot is as high as the label of its value.
    plot = page.locator("#results figure").first
    ((_, label),) = plot.locator("text", has_text="0.75").evaluate_all(MIDDLES)
    assert plot.locator("circle").evaluate_all(MIDDLES)[0][1] == pytest.approx(label, abs=2)

    plot.locator(".mark text").click()
    assert "packages.torch 2.4.0 → 2.5.0" in page.inner_text("tbody:target")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_page_is_legible_and_fits_a_phone(history, show, scheme):
    page = show(history(UPGRADE))
    page.emulate_media(color_scheme=scheme)
    assert page.evaluate(LEAST_CONTRAST) >= 4.5
    page.set_viewport_size({"width": 360, "height": 740})
    assert overflow(page) <= 0


def test_a_gap_or_a_nan_is_not_drawn_as_a_value(history, show):
    lacking = {key: value for key, value in record(0).items() if key != "accuracy"}
    page = show(history([record(0.5), lacking, record(float("nan")), record(0.5)]))
    plot = page.locator("#results figure").first
    assert plot.locator("circle").count() == 2 and plot.locator(".invalid").count() == 1
    assert "L" not in plot.locator("path").get_attribute("d")


def test_users_text_stays_text(history, show):
    name = "<script>alert(1)</script>"
    records = [record(0.5, torch=f"{n}{HOSTILE}", model=HOSTILE, results={HOSTILE: n / 4}) for n in (1, 2)]
    page = show(history(records, name))
    unfold(page)
    assert page.title() == f"{name} · ledger log"
    assert page.locator("script, img").count() == 0
    assert "<script>" in page.inner_text("#results") and "<script>" in page.inner_text("table")
    page.set_viewport_size({"width": 360, "height": 740})
    assert overflow(page) <= 0
