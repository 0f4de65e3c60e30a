"""A toy TDIUC in the published file layout."""

import json
import zipfile

from tests.support.images import encode_image
from tests.support.toy_vqa import draw_ellipse

# One image from COCO, one from TDIUC's archive, and one from each Visual Genome archive.
IMAGE_IDS = {
    "train2014": [7, 80000001, 90000011, 92300012],
    "val2014": [8, 80000002, 90000013, 92300014],
}
GENOME_ID_OFFSET = 90_000_000
EXAMPLES = [("How many?", "counting", "two"), ("Which cat?", "absurd", "doesnotapply")]


def make_tdiuc_annotation(question_id, question_type, answer):
    """Return an entry of a TDIUC annotation file."""
    answers = [{"answer": answer, "answer_confidence": "yes", "answer_id": 1}]
    return {"question_id": question_id, "question_type": question_type, "answers": answers}


def make_image_bytes(image_id):
    return encode_image(draw_ellipse("red", offset=image_id % 17), "JPEG")


def make_expected_images(coco_split):
    """Return the encoded images of "train2014" or "val2014", by image name."""
    return {
        _format_image_name(coco_split, image_id): make_image_bytes(image_id)
        for image_id in IMAGE_IDS[coco_split]
    }


def write_tdiuc(root):
    """Write the archives of TDIUC, COCO and Visual Genome to `root`."""
    for coco_split in IMAGE_IDS:
        for archive_name, member, content in _list_members(coco_split):
            with zipfile.ZipFile(root / archive_name, "a") as archive:
                archive.writestr(member, content)


def _format_image_name(coco_split, image_id):
    return f"COCO_{coco_split}_{image_id:012d}.jpg"


def _list_members(coco_split):
    """Return (archive name, member name, content) for each file of a split."""
    questions, annotations = [], []
    for image_id in IMAGE_IDS[coco_split]:
        for question, question_type, answer in EXAMPLES:
            question_id = len(questions)
            questions.append(
                {"question_id": question_id, "image_id": image_id, "question": question}
            )
            annotations.append(make_tdiuc_annotation(question_id, question_type, answer))
    question_member = f"TDIUC/Questions/OpenEnded_mscoco_{coco_split}_questions.json"
    annotation_member = f"TDIUC/Annotations/mscoco_{coco_split}_annotations.json"
    coco_id, tdiuc_id, genome_id, genome2_id = IMAGE_IDS[coco_split]
    tdiuc_member = f"TDIUC/Images/{coco_split}/{_format_image_name(coco_split, tdiuc_id)}"
    coco_member = f"{coco_split}/{_format_image_name(coco_split, coco_id)}"
    genome_member = f"VG_100K/{genome_id - GENOME_ID_OFFSET}.jpg"
    genome2_member = f"VG_100K_2/{genome2_id - GENOME_ID_OFFSET}.jpg"
    return [
        ("TDIUC.zip", question_member, json.dumps({"questions": questions})),
        ("TDIUC.zip", annotation_member, json.dumps({"annotations": annotations})),
        ("TDIUC.zip", tdiuc_member, make_image_bytes(tdiuc_id)),
        (f"{coco_split}.zip", coco_member, make_image_bytes(coco_id)),
        ("images.zip", genome_member, make_image_bytes(genome_id)),
        ("images2.zip", genome2_member, make_image_bytes(genome2_id)),
        # The real archive also contains empty files that no question uses.
        ("images2.zip", f"VG_100K_2/{coco_id}.jpg", b""),
    ]
