"""The labeling page in Chromium."""

import csv
import json
import os
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.labeling import (
    QUESTION,
    create_session,
    make_change,
    read_label_rows,
    run_session_app,
    save_answers,
    start_label_command,
    write_images,
)
from tests.support.processes import wait_until
from tests.support.web import assert_page_intact

MARKUP = "<img src=x onerror=window.hacked=1>"


def wait_for_image(page):
    """Return the name of the current image, once it is displayed."""
    script = """() => !$("#item-view").hidden && isLoaded($("#stage img"))
        && $("#image-name").textContent"""
    return page.wait_for_function(script, polling=10).json_value()


def enter_answer(page, answer):
    """Choose `answer` with its digit key, or type it if it has none."""
    keys = page.evaluate(
        """() => Object.fromEntries([...$("#options").children].map(
            (option) => [option.children[1].textContent, option.children[0].textContent]))"""
    )
    page.keyboard.type(keys.get(answer, f"{answer}\n"))


@pytest.fixture
def normal_priority(monkeypatch):
    """Replace `nice`, so that concurrent tests cannot starve the background processes."""
    script = Path("bin/nice").absolute()
    script.parent.mkdir()
    script.write_text('#!/bin/sh\nshift\nexec "$@"\n')
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(script.parent), prepend=os.pathsep)


@pytest.mark.usefixtures("normal_priority")
def test_label_page_trains_scored_model_by_keyboard(page):
    colors = write_images(200)
    with start_label_command(epochs=2) as (_, client):
        page.goto(client.url)
        expect(page.locator("#questions")).to_be_focused()
        page.keyboard.type(f"{QUESTION}\n")

        first_image = wait_for_image(page)
        page.keyboard.type("purple\n")
        expect(page.locator("#saved")).to_have_text(f"Saved: “purple” for {first_image}.")
        assert [row["answer"] for row in read_label_rows()] == ["purple"]
        expect(page.locator("#training-status")).to_have_text("Label 19 more images to train.")
        page.keyboard.press("ArrowLeft")
        assert wait_for_image(page) == first_image
        page.keyboard.press("ArrowRight")
        expect(page.locator("#counts")).to_have_text("0 of 200 images labeled · 1 skipped")
        for _ in range(40):
            enter_answer(page, colors[wait_for_image(page)])
        expect(page.locator("#counts")).to_contain_text("40 of 200")

        page.keyboard.press("Alt+t")
        expect(page.locator("#interval")).to_contain_text("on 8 scored labels", timeout=300_000)
        metrics = json.loads(Path("work/runs/latest/metrics.json").read_text())
        expect(page.locator("#score")).to_have_text(f"{metrics['overall']:.1f}%")
        expect(page.locator("#curve circle")).to_have_count(1)
        with open("work/runs/latest/predictions.csv", encoding="utf-8-sig") as file:
            scored_images = {row["image"] for row in csv.DictReader(file)}
        assert scored_images == {row["image"] for row in read_label_rows() if row["split"] == "val"}

        while "Drawn at random" in page.inner_text("#suggestion-note"):
            enter_answer(page, colors[wait_for_image(page)])
        expect(page.locator("#suggestion-note")).to_contain_text("Suggested by your model")
        accepted_image, suggestion = wait_for_image(page), page.inner_text("#suggestion")
        page.keyboard.press("Enter")
        expect(page.locator("#saved")).to_contain_text(accepted_image)
        assert_page_intact(page)

        wait_until(lambda: any(g["count"] > 2 for g in client.get("/api/grid").json()["groups"]))
        page.keyboard.press("Alt+g")
        expect(page.locator("#tiles input").first).to_be_focused()
        assert_page_intact(page)
        tiles = [tile.get_attribute("alt") for tile in page.locator("#tiles img").all()]
        page.keyboard.press("Space")
        page.keyboard.press("Enter")
        expect(page.locator("#saved")).to_contain_text(f"for {len(tiles) - 1} image")

    rows = {row["image"]: row for row in read_label_rows()}
    assert {first_image, tiles[0]}.isdisjoint(rows)
    assert rows.pop(accepted_image)["answer"] == suggestion
    for image in tiles[1:]:
        row = rows.pop(image)
        assert (row["split"], row["suggestion_status"]) == ("train", "accepted")
    assert all(row["answer"] == colors[image] for image, row in rows.items())


def test_label_page_confirms_label_only_once_saved(page):
    write_images(12)
    with run_session_app(create_session()) as client:
        page.goto(client.url)
        image = wait_for_image(page)

        def drop_response(route):
            route.fetch()
            route.abort()

        page.route("**/api/actions", drop_response)
        page.keyboard.type(f"{MARKUP}\n")
        expect(page.locator("#connection")).to_contain_text("1 change(s) will be saved")
        expect(page.locator("#saved")).to_have_text("Saving…")
        page.unroute_all(behavior="wait")
        expect(page.locator("#saved")).to_have_text(f"Saved: “{MARKUP}” for {image}.")
        assert [(row["image"], row["answer"]) for row in read_label_rows()] == [(image, MARKUP)]

        page.keyboard.press("Control+z")
        assert wait_for_image(page) == image
        expect(page.locator("#saved")).to_contain_text("undo")
        client.post("/api/actions", json={"changes": [make_change(image, "other tab")]})
        page.keyboard.type("12\n")
        expect(page.locator("#notice")).to_contain_text(f"changed {image} first")
        assert [row["answer"] for row in read_label_rows()] == ["other tab"]
        assert page.evaluate("window.hacked") is None


def test_label_page_reviews_label_errors(page, monkeypatch):
    write_images(12)
    session = create_session()
    names = [name for name in session.store.catalog.names if not session.store.is_scored(name)]
    save_answers(session, dict.fromkeys(names[:2], "red"))
    errors = [(label, "blue") for label in session.store.labels.values()]
    monkeypatch.setattr(session.ranking, "find_label_errors", lambda: (errors, 2))
    with run_session_app(session) as client:
        page.goto(client.url)
        wait_for_image(page)
        page.keyboard.press("Alt+r")
        for name, key in zip(names[:2], ("Enter", "ArrowRight"), strict=True):
            assert wait_for_image(page).startswith(name)
            page.keyboard.press(key)
            expect(page.locator("#saved")).to_contain_text(name)
        expect(page.locator("#empty-title")).to_have_text("No label to review")
    rows = [(row["answer"], row["suggestion_status"]) for row in read_label_rows()]
    assert rows == [("blue", "accepted"), ("red", "none")]
