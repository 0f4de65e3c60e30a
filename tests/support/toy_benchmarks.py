"""Toy versions of the benchmark data sets, in their published file layouts."""

import io
import json
import zipfile
from contextlib import redirect_stdout
from pathlib import Path

from tests.support.images import encode_image
from tests.support.toy_vqa import COLORS, draw_ellipse, write_checksums, zip_toy_vqa
from vqaflow.pipeline.cli import main
from vqaflow.pipeline.graph.plan import make_plans
from vqaflow.pipeline.graph.resolve import resolve_settings

OKVQA_IMAGE_IDS = {"train2014": [100, 101, 103], "val2014": [200, 202]}  # from the toy VQA v2
GQA_IMAGE_IDS = {"train": ["1", "2", "3"], "val": ["4"], "testdev": ["n5", "n6"]}
GENOME_IMAGES = [
    {"image_id": 1, "coco_id": 100},  # in train
    {"id": 2, "coco_id": 101},  # in train, with the key of older file versions
    {"image_id": 3, "coco_id": 200},  # in val
    {"image_id": 4, "coco_id": None},
    {"image_id": 5, "coco_id": -1},
]
GENOME_PAIRS = [  # image_id, qa_id, question, answer
    (1, 9001, "Which shade is this?", "Red."),
    (1, 9002, "What is the shape?", "A circle."),  # not an answer class
    (2, 9003, "Which tint?", "Green."),
    (3, 9004, "Planted on val?", "Yes."),
    (4, 9005, "Outside COCO?", "Yes."),
    (5, 9006, "Outside COCO?", "Yes."),
]


def open_dataset(**flags):
    """Return the data set that `flags` select."""
    return make_plans(resolve_settings(flags))[0].dataset


def score_predictions(annotations, predictions, *flags):
    """Run `vqaflow score` on the contents of two JSON files, and return the metrics."""
    Path("annotations.json").write_text(json.dumps(annotations))
    Path("predictions.json").write_text(json.dumps(predictions))
    files = ["--annotations", "annotations.json", "--predictions", "predictions.json"]
    with redirect_stdout(io.StringIO()) as output:
        main(["score", *files, "--json", *flags])
    return json.loads(output.getvalue())


def read_images(index):
    """Return the encoded images of an `ImageIndex`, by name."""
    read_image = index.make_reader()
    return {name: read_image(row) for row, name in enumerate(index.names)}


def write_zip(path, members):
    """Write an archive. A member's content is bytes, or a value to serialize as JSON."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content if isinstance(content, bytes) else json.dumps(content))


def make_jpeg(index):
    """Return an image that differs for each `index`, in the color `COLORS[index % 3]`."""
    return encode_image(draw_ellipse(COLORS[index % 3], offset=index), "JPEG")


def serve_toy_vqa(server, toy):
    """Serve the toy VQA v2's archives and a GloVe archive, and return the flags that use them."""
    zip_toy_vqa(toy, server.root)
    write_zip(server.root / "glove.6B.zip", {"glove.6B.300d.txt": b"red" + b" 0.5" * 300})
    return {"mirror": server.url, "checksums": write_checksums(server.root)}


def get_requested_paths(server):
    """Return the requested URL paths, except VQA v2's question and annotation archives."""
    return {path for path, _ in server.requests if "v2_" not in path}


def write_genome(root):
    """Write Visual Genome's two question archives."""
    keys = ("image_id", "qa_id", "question", "answer")
    pairs = [{"id": pair[0], "qas": [dict(zip(keys, pair, strict=True))]} for pair in GENOME_PAIRS]
    for name, content in {"image_data.json": GENOME_IMAGES, "question_answers.json": pairs}.items():
        write_zip(root / f"{name}.zip", {name: content})


def make_gqa_entry(image_id, answer, structural="query", semantic="attr", balanced=True):
    return {
        "imageId": image_id,
        "question": "What color is it?" if structural == "query" else "Is it red?",
        "answer": answer,
        "fullAnswer": f"It is {answer}.",
        "isBalanced": balanced,
        "groups": {"global": None, "local": "10q-ball_color"},
        "types": {"structural": structural, "semantic": semantic, "detailed": "directOf"},
    }


def write_gqa(root):
    """Write GQA's two archives, and return the contents of the question files by name."""
    files, images = {}, {}
    for split, image_ids in GQA_IMAGE_IDS.items():
        entries = {}
        for image_id in image_ids:
            index = int(image_id[-1])
            color = COLORS[index % 3]
            is_red = "yes" if color == "red" else "no"
            entries[f"0{index}0"] = make_gqa_entry(image_id, color)
            entries[f"0{index}1"] = make_gqa_entry(image_id, is_red, "verify")
            images[f"images/{image_id}.jpg"] = make_jpeg(index)
        files[f"{split}_balanced_questions.json"] = entries
    question = {"imageId": "n5", "question": "Is it red?", "isBalanced": False}
    files["submission_all_questions.json"] = {"007": question, "7": question | {"imageId": "n6"}}
    write_zip(root / "questions1.2.zip", files)
    write_zip(root / "images.zip", images)
    return files


def make_vizwiz_entry(image_name, answers, answer_type="other"):
    return {
        "image": image_name,
        "question": "What color is this?",
        "answers": [{"answer": answer, "answer_confidence": "yes"} for answer in answers],
        "answer_type": answer_type,
        "answerable": int(answer_type != "unanswerable"),
    }


def write_vizwiz(root):
    """Write VizWiz's files, and return the annotation entries by split."""
    entries = {}
    for first_index, split in ((0, "train"), (3, "val"), (6, "test")):
        images = {}
        entries[split] = []
        for offset, color in enumerate(COLORS):
            name = f"VizWiz_{split}_{offset:08d}.jpg"
            images[f"{split}/{name}"] = make_jpeg(first_index + offset)
            entries[split].append(make_vizwiz_entry(name, [color] * 10))
        write_zip(root / f"{split}.zip", images)
    unanswered = [{key: entry[key] for key in ("image", "question")} for entry in entries["test"]]
    members = {"train.json": entries["train"], "val.json": entries["val"], "test.json": unanswered}
    write_zip(root / "Annotations.zip", members)
    (root / "VQA_test.json").write_text(json.dumps(entries["test"]))
    return entries


def make_okvqa_entry(image_id, five_answers, question_type="three"):
    """Return an annotation in which each of `five_answers` occurs twice, as in OK-VQA."""
    answers = [
        {"raw_answer": f"{answer}s", "answer": answer} for answer in five_answers for _ in range(2)
    ]
    return {
        "image_id": image_id,
        "question_id": 10 * image_id + 5,
        "answer_type": "other",
        "question_type": question_type,
        "answers": answers,
    }


def make_okvqa_annotations(entries):
    return {"question_types": {"three": "Objects", "five": "Food"}, "annotations": entries}


def make_okvqa_files():
    """Return the contents of OK-VQA's four JSON files by name."""
    files = {}
    for coco_split, image_ids in OKVQA_IMAGE_IDS.items():
        questions, entries = [], []
        for image_id in image_ids:
            questions.append(
                {"image_id": image_id, "question": "What is it?", "question_id": 10 * image_id + 5}
            )
            entries.append(make_okvqa_entry(image_id, [COLORS[image_id % 100 % 3]] * 4 + ["ball"]))
        files[f"OpenEnded_mscoco_{coco_split}_questions.json"] = {"questions": questions}
        files[f"mscoco_{coco_split}_annotations.json"] = make_okvqa_annotations(entries)
    return files


def write_vqa_cp(toy, root):
    """Resplit the toy VQA v2 as VQA-CP v2, and return the test annotations.

    The color questions form the train split, whose files are top-level JSON lists. The yes/no
    questions form the test split, whose files are JSON objects.
    """
    root.mkdir()
    test_entries = {}
    for file_type in ("questions", "annotations"):
        entries = []
        for coco_split in ("train2014", "val2014"):
            [path] = toy.glob(f"*{coco_split}_{file_type}.json")
            for entry in json.loads(path.read_text())[file_type]:
                entries.append(entry | {"coco_split": coco_split})
        test_entries[file_type] = entries[1::2]
        (root / f"vqacp_v2_train_{file_type}.json").write_text(json.dumps(entries[::2]))
        test_path = root / f"vqacp_v2_test_{file_type}.json"
        test_path.write_text(json.dumps({file_type: test_entries[file_type]}))
    return test_entries["annotations"]
