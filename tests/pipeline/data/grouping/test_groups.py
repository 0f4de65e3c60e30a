"""The groups of a custom data set: its splits, cache keys, notes and record in a model file."""

import csv
import random
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.support.custom_data import make_plan, read_split_questions, write_placeholder_images
from tests.support.edge_case_datasets import write_case
from tests.support.photos import EDITS, render_photo
from tests.support.shapes import HEADER, write_csv
from vqaflow.pipeline.data.grouping import thumbnail_cache
from vqaflow.pipeline.data.grouping.disjoint_sets import DisjointSets
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.inference.model_file.training_groups import (
    read_training_groups,
    record_training_groups,
)
from vqaflow.pipeline.io.fingerprints import compute_fingerprint


def write_photos(seeds, edit=None):
    """Write photos, or edited copies of them, to mine/. Return one table row per file."""
    Path("mine").mkdir(exist_ok=True)
    rows = []
    for seed in seeds:
        name = f"{seed}-{edit}.jpg" if edit else f"{seed}.png"
        EDITS[edit or "re-encoded"](render_photo(seed)).save(f"mine/{name}")
        rows.append([name, "Which?", "this"])
    return rows


def write_patient_table(path, rows, patients):
    with open(path, "w", newline="") as file:
        labeled_rows = ([*row, patient] for row, patient in zip(rows, patients, strict=True))
        csv.writer(file).writerows([[*HEADER, "patient_id"], *labeled_rows])


def read_image_names(directory="mine", **flags):
    splits = read_split_questions(directory, **flags)
    return {split: set(questions.image_names) for split, questions in splits.items()}


@pytest.fixture
def decoded_hashes(monkeypatch):
    """The content hash of each image that planning decodes."""
    hashes = []
    make_thumbnail = thumbnail_cache.make_thumbnail

    def record_call(data, content_hash):
        hashes.append(content_hash)
        return make_thumbnail(data, content_hash)

    monkeypatch.setattr(thumbnail_cache, "make_thumbnail", record_call)
    return hashes


def test_automatic_split_keeps_near_duplicates_on_one_side():
    directory = write_case("near-duplicates", root=Path())
    train, val = read_split_questions(directory).values()
    scenes_by_key = {}
    for questions in (train, val):
        for key, name in zip(questions.group_keys.tolist(), questions.image_names, strict=True):
            scenes_by_key.setdefault(key, set()).add(int(Path(name).stem) // 4)
    assert sorted(map(list, scenes_by_key.values())) == [[scene] for scene in range(60)]
    assert not np.isin(val.group_keys, train.group_keys).any()
    [note] = make_plan(directory).dataset.list_notes()
    assert note.startswith("180 image(s) are near-duplicates")
    assert read_split_questions(directory, near_duplicates="ignore")["val"].groups is None


def test_automatic_split_keeps_a_patient_on_one_side():
    directory = write_case("patient-groups", root=Path())
    train, val = read_split_questions(directory, near_duplicates="ignore").values()
    train_patients, val_patients = (
        {name.partition("_")[0] for name in questions.image_names} for questions in (train, val)
    )
    assert not train_patients & val_patients
    assert len(set(train.group_keys)) == len(train_patients)
    assert len(set(val.group_keys)) == len(val_patients) == 24 - len(train_patients)


def test_groups_are_components_of_copies_near_duplicates_and_labels():
    rows = [*write_photos(range(5)), *write_photos([1], "halved")]
    Path("mine/copy.png").write_bytes(Path("mine/2.png").read_bytes())
    rows.append(["copy.png", "Other?", "this"])
    write_patient_table("mine/t.csv", rows, ["a", "a", "b", "c", "", "b", "c"])
    names = sorted(read_image_names().values(), key=len)
    assert names == [{"4.png"}, {row[0] for row in rows} - {"4.png"}]


def test_table_without_groups_keeps_the_split_and_fingerprint_of_its_content_hashes():
    write_csv("mine/t.csv", write_photos(range(20)))
    dataset = make_plan().dataset
    train, val = dataset.get_questions("train"), dataset.get_questions("val")
    assert train.groups is None
    assert val.groups is None
    assert (train.image_hashes % 5).all()
    assert not (val.image_hashes % 5).any()
    columns = val.question_ids.tolist(), val.image_names, val.image_hashes.tolist(), val.questions
    assert dataset.hash_questions("val") == compute_fingerprint(list(zip(*columns, strict=True)))


def test_adding_copies_moves_no_image_and_decodes_only_the_copies(decoded_hashes):
    rows = write_photos(range(20))
    write_csv("mine/t.csv", rows)
    before = read_image_names()
    assert len(decoded_hashes) == 20

    rows += write_photos(range(20), "cropped at a corner")
    random.Random(0).shuffle(rows)
    write_csv("mine/t.csv", rows)
    for _ in range(2):  # the second plan is cached
        for split, names in read_image_names().items():
            assert before[split] <= names
            assert len(names) == 2 * len(before[split])
        assert len(decoded_hashes) == 40


def test_adding_images_to_patients_moves_no_patient():
    rows = write_placeholder_images("mine", {f"{n}.png": n for n in range(120)})
    patients = [f"p{n % 30}" for n in range(120)]
    write_patient_table("mine/t.csv", rows[:30], patients[:30])
    before = read_image_names()
    write_patient_table("mine/t.csv", rows, patients)
    assert all(before[split] <= names for split, names in read_image_names().items())


def test_grouping_survives_corrupt_and_missing_images_and_a_corrupt_cache():
    rows = [*write_photos(range(6)), ["missing.png", "Which?", "this"]]
    Path("mine/0.png").write_bytes(Path("mine/0.png").read_bytes()[:500])
    write_csv("mine/t.csv", rows)
    assert sum(map(len, read_image_names().values())) == 7

    [cache_path] = Path("work").rglob("*.npy")
    cache_path.write_bytes(cache_path.read_bytes()[:1000])
    write_csv("mine/t.csv", rows + write_photos([1], "halved"))
    assert "such as 1-halved.jpg of 1.png" in make_plan().dataset.list_notes()[0]


def test_groups_in_both_of_the_users_splits_count_as_overlap():
    write_patient_table("mine/train.csv", write_photos(range(3)), "abc")
    val_rows = [*write_photos([0], "brightened"), *write_photos([3, 4])]
    write_patient_table("mine/val.csv", val_rows, "xby")
    dataset = make_plan().dataset
    assert dataset.find_seen_questions("val").tolist() == [True, True, False]
    assert dataset.list_notes()[-1] == (
        "2 of the 3 val images are near-duplicates of, or share a patient_id with, training "
        "images, and count as overlap."
    )


def test_automatic_split_rejects_a_single_group():
    write_patient_table("mine/t.csv", write_photos(range(3)), "aaa")
    with pytest.raises(PipelineError, match=r"3 images of .*t\.csv form one group"):
        read_image_names()


def test_automatic_split_trains_on_a_majority_group():
    rows = write_placeholder_images("mine", {f"{n}.png": n for n in range(10)})
    for label in "abcdefghijklmno":
        write_patient_table("mine/t.csv", rows, [label] * 8 + ["y", "z"])
        assert "0.png" in read_image_names()["train"]


def test_automatic_split_scores_no_group_of_the_base_model():
    write_patient_table("mine/train.csv", write_photos(range(20)), [f"p{n}" for n in range(20)])
    write_csv("mine/val.csv", write_photos([99]))
    h5py.File("base.h5", "w").close()
    record_training_groups(Path("base.h5"), make_plan().dataset.build_training_groups())
    record = read_training_groups(Path("base.h5"))
    assert record.signatures.shape == (20, 32)
    assert b"p19" not in Path("base.h5").read_bytes()

    # The base's files are gone. Its images return as crops, and its patients with new images.
    Path("mine/val.csv").unlink()
    related_rows = write_photos(range(10), "cropped at each side") + write_photos(range(20, 30))
    patients = [""] * 10 + [f"p{n}" for n in range(10, 20)]
    new_rows = write_photos([30, 31])
    write_patient_table("mine/train.csv", related_rows + new_rows, [*patients, "", ""])
    dataset = make_plan().dataset
    dataset.base_groups = record
    assert set(dataset.get_questions("val").image_names) <= {"30.png", "31.png"}
    assert dataset.find_base_questions("train").sum() == 20
    assert set(record.labels) == set(dataset.build_training_groups().labels)

    # A table of corrections has no other group. It is split as usual, and scored as overlap.
    write_patient_table("mine/train.csv", related_rows, patients)
    dataset = make_plan().dataset
    dataset.base_groups = record
    assert set(dataset.get_questions("val").image_names) == read_image_names()["val"]
    assert dataset.find_seen_questions("val").all()
    assert "shows nothing about new images" in dataset.list_notes()[-1]


def test_read_training_groups_rejects_a_corrupt_record():
    with h5py.File("model.h5", "w") as file:
        file["training_groups/originals"] = [1, 2]
    with pytest.raises(PipelineError, match=r"model\.h5"):
        read_training_groups(Path("model.h5"))


@pytest.mark.parametrize("seed", range(5))
def test_disjoint_sets_find_the_smallest_member_of_each_component(seed):
    rng = random.Random(seed)
    sets, components = DisjointSets(), {item: {item} for item in range(60)}
    for _ in range(45):
        first, second = rng.choices(range(60), k=2)
        sets.merge(first, second)
        merged = components[first] | components[second]
        components.update(dict.fromkeys(merged, merged))
    assert all(sets.find_root(item) == min(members) for item, members in components.items())
