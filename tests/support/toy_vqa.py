"""A toy VQA v2 in the official file layout: colored ellipses with two questions each."""

import hashlib
import json
import zipfile

from PIL import Image, ImageDraw

COLORS = ["red", "green", "blue"]
DIRECTORIES = {"Train": "train2014", "Val": "val2014", "Test": "test2015"}
FIRST_IMAGE_IDS = {"train2014": 100, "val2014": 200, "test2015": 300}


def draw_ellipse(color, size=(64, 48), offset=0):
    """Return an ellipse on white, shifted right by `offset` pixels."""
    image = Image.new("RGB", size, "white")
    ImageDraw.Draw(image).ellipse([4 + offset, 4, size[0] - 12 + offset, size[1] - 4], fill=color)
    return image


def make_annotation(question_id, answers, answer_type="other", question_type="what"):
    """Return an entry of a VQA v2 annotation file."""
    return {
        "question_id": question_id,
        "question_type": question_type,
        "answer_type": answer_type,
        "multiple_choice_answer": max(answers, key=answers.count),
        "answers": [
            {"answer": answer, "answer_id": answer_id}
            for answer_id, answer in enumerate(answers, start=1)
        ],
    }


def write_toy_vqa(root, counts=(6, 3, 2)):
    """Write the data set with `counts` train, val and test images, and return `root`."""
    for directory_name, image_count in zip(DIRECTORIES.values(), counts, strict=True):
        _write_split(root, directory_name, image_count)
    return root


def _write_split(root, directory_name, image_count):
    (root / directory_name).mkdir(parents=True)
    questions, annotations = [], []
    for index in range(image_count):
        image_id = FIRST_IMAGE_IDS[directory_name] + index
        color = COLORS[index % len(COLORS)]
        image_path = root / directory_name / f"COCO_{directory_name}_{image_id:012d}.jpg"
        draw_ellipse(color, offset=index).save(image_path)
        examples = [  # question, answers, answer type, question type
            ("What colour is it?", [color] * 8 + ["dark", "round"], "other", "what"),
            ("Is it red?", ["yes" if color == "red" else "no"] * 10, "yes/no", "is it"),
        ]
        for question_id, (question, *labels) in enumerate(examples, start=image_id * 1000):
            questions.append(
                {"question_id": question_id, "image_id": image_id, "question": question}
            )
            annotations.append(make_annotation(question_id, *labels) | {"image_id": image_id})
    question_path = root / f"v2_OpenEnded_mscoco_{directory_name}_questions.json"
    question_path.write_text(json.dumps({"questions": questions}))
    if directory_name != "test2015":
        annotation_path = root / f"v2_mscoco_{directory_name}_annotations.json"
        annotation_path.write_text(json.dumps({"annotations": annotations}))


def zip_toy_vqa(root, output_directory):
    """Pack the data set at `root` into archives with the official names."""
    output_directory.mkdir(exist_ok=True)
    for split, directory_name in DIRECTORIES.items():
        pattern_by_archive = {
            f"{directory_name}.zip": f"{directory_name}/*",
            f"v2_Questions_{split}_mscoco.zip": f"*{directory_name}_questions.json",
            f"v2_Annotations_{split}_mscoco.zip": f"*{directory_name}_annotations.json",
        }
        for name, pattern in pattern_by_archive.items():
            with zipfile.ZipFile(output_directory / name, "w", zipfile.ZIP_DEFLATED) as archive:
                for path in root.glob(pattern):
                    archive.write(path, path.relative_to(root))
    return output_directory


def write_checksums(directory):
    """Write a --checksums file for the zip archives in `directory`, and return its path."""
    lines = [
        f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}\n"
        for path in directory.glob("*.zip")
    ]
    checksum_path = directory / "SHA256SUMS"
    checksum_path.write_text("".join(lines))
    return checksum_path


def update_json(path, mutate):
    """Rewrite a JSON file after `mutate` has modified its contents in place."""
    content = json.loads(path.read_text())
    mutate(content)
    path.write_text(json.dumps(content))
