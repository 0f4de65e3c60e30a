"""The registries of data sets, image encoders, networks and question encoders."""

from vqaflow.models.questions.registry import BUILT_IN_QUESTION_ENCODERS
from vqaflow.pipeline.settings.registry import ComponentRegistry
from vqaflow.pipeline.settings.zero_shot import ZERO_SHOT

DATASETS = ComponentRegistry(
    setting="dataset",
    base_class="vqaflow.pipeline.data.datasets.dataset:Dataset",
    package="vqaflow.pipeline.data.datasets",
    settings_package="vqaflow.pipeline.data.datasets",
    built_in={
        "easy-vqa": "easy_vqa:EasyVqa",
        "vqa2": "vqa2:Vqa2",
        "tdiuc": "tdiuc:Tdiuc",
        "custom": "custom:Custom",
        "gqa": "gqa:Gqa",
        "okvqa": "okvqa:OkVqa",
        "vizwiz": "vizwiz:VizWiz",
        "vqa-cp2": "vqa_cp2:VqaCp2",
    },
)
IMAGE_ENCODERS = ComponentRegistry(
    setting="detector",
    base_class="vqaflow.extract.image.base:ImageEncoder",
    package="vqaflow.extract.image",
    settings_package="vqaflow.extract.config",
    built_in={
        "bottom-up": "bottom_up.detector:BottomUp",
        "detr": "detr:Detr",
        "siglip": "siglip:Siglip",
        "backbone": "backbone:Backbone",
    },
)
NETWORKS = ComponentRegistry(
    setting="model",
    base_class="vqaflow.models.base:VqaModel",
    package="vqaflow.models",
    settings_package="vqaflow.models.config",
    built_in={
        "mlin": "mlin:Mlin",
        "mlin-bert": "mlin:MlinBert",
        "qbn": "qbn:Qbn",
        "mcan": "mcan:Mcan",
        "butd": "butd:Butd",
        "mfh": "mfh:Mfh",
        "ban": "ban:Ban",
        "dfaf": "dfaf:Dfaf",
        "dfaf-bert": "dfaf:DfafBert",
    },
    settings_only={ZERO_SHOT: "vqaflow.pipeline.settings.zero_shot:ZeroShotSettings"},
)
QUESTION_ENCODERS = ComponentRegistry(
    setting="question_encoder",
    base_class="vqaflow.models.questions.base:QuestionEncoder",
    package="vqaflow.models.questions",
    settings_package="vqaflow.models.config",
    built_in=BUILT_IN_QUESTION_ENCODERS,
)
REGISTRIES = {
    registry.setting: registry
    for registry in (DATASETS, IMAGE_ENCODERS, NETWORKS, QUESTION_ENCODERS)
}
