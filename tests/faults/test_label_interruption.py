"""Kills `vqaflow label` while two tabs save labels. VQAFLOW_KILLS sets the number of kills."""

import os
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import requests

from tests.support.custom_data import write_placeholder_images
from tests.support.labeling import DIRECTORY, make_change, read_label_rows, start_label_command
from tests.support.processes import wait_until
from tests.support.web import Client

KILL_COUNT = int(os.environ.get("VQAFLOW_KILLS", 2))


class Tab:
    """Sends what the page sends: a label, sometimes its undo, and a retry of an unanswered one."""

    def __init__(self, name, confirmed):
        self.name = name
        self.confirmed = confirmed  # the answer by image; "" after an undo
        self.pending_change = None
        self.confirmation_count = 0

    def send_until_killed(self, url):
        with Client(url) as client:
            try:
                while True:
                    self.send_change(client)
            except requests.RequestException:
                return

    def send_change(self, client):
        if not self.pending_change:
            item = client.post("/api/queue", json={"tab": self.name}).json()["items"][0]
            self.pending_change = make_change(item["image"], f'="{self.name}", é')
        change = self.pending_change
        response = client.post("/api/actions", json={"changes": [change]}).json()
        self.pending_change = None
        self.confirmation_count += 1
        if not response["conflicts"]:
            self.confirmed[change["image"]] = change["answer"]
            if change["answer"] and self.confirmation_count % 5 == 0:
                undo = make_change(change["image"], "", expected_answer=change["answer"])
                self.pending_change = undo


def test_label_keeps_confirmed_labels_after_sigkill():
    write_placeholder_images(DIRECTORY, {f"{i}.png": i for i in range(200 * KILL_COUNT + 1000)})
    rng = random.Random(0)
    confirmed = {}
    tabs = [Tab(name, confirmed) for name in ("first", "second")]
    for _ in range(KILL_COUNT):
        # The encoder cannot load these weights, so it never reports the placeholders as unreadable.
        command = start_label_command(
            "--question=What colour is it?", detector="detr", detector_weights=DIRECTORY
        )
        with ThreadPoolExecutor() as pool, command as (process, client):
            counts = [tab.confirmation_count for tab in tabs]
            futures = [pool.submit(tab.send_until_killed, client.url) for tab in tabs]
            for tab, count in zip(tabs, counts, strict=True):
                wait_until(lambda tab=tab, count=count: tab.confirmation_count > count, process)
            time.sleep(rng.uniform(0, 0.4))
            process.kill()
        for future in futures:
            future.result()

        rows = read_label_rows()
        assert set(Counter(row["image"] for row in rows).values()) == {1}
        unconfirmed = {tab.pending_change["image"] for tab in tabs if tab.pending_change}
        stored = {row["image"]: row["answer"] for row in rows if row["image"] not in unconfirmed}
        expected = {image: f"'{answer}" for image, answer in confirmed.items() if answer}
        assert stored == {image: expected[image] for image in expected.keys() - unconfirmed}
    print(f"{sum(tab.confirmation_count for tab in tabs)} confirmations, {len(rows)} rows")
