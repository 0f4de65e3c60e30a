"""Custom components that use every public class, and every kind of object that is hashed.

Their hashes under release 0.2.0 are recorded in test_class_hash.py. Do not edit the code.
"""

import functools
import logging

import torch

from vqaflow import (
    Dataset,
    DataSettings,
    DataSizes,
    EncoderSettings,
    ExtractionError,
    ImageEncoder,
    ModelSettings,
    Padded,
    PipelineError,
    Prepared,
    PretrainedQuestions,
    QuestionEncoder,
    QuestionSettings,
    Regions,
    TableDataset,
    TableSettings,
    VqaModel,
    Watched,
)

LOGGER = logging.getLogger("custom")
CONSTANTS = {"mean": torch.tensor([0.5]), "modes": {"RGB", "L"}, "layers": [torch.nn.ReLU()]}


@functools.cache
def scale_value(value, *, gain=2):
    return gain * value


triple_value = functools.partial(scale_value, gain=3)


class Encoder(ImageEncoder):
    class Settings(EncoderSettings, frozen=True):
        feature_width = 3

        gain: int = 1

    @property
    def mean(self):
        return CONSTANTS["mean"]

    @functools.cached_property
    def gain(self):
        return triple_value(self.settings.gain)

    @staticmethod
    def check_size(image):
        if not isinstance(image, Prepared):
            raise ExtractionError("image is not prepared")

    @torch.no_grad()
    def encode(self, image):
        from os import path

        LOGGER.debug(path.sep)
        features = [channel.mean() for channel in super().prepare(image).pixels]
        return Regions(torch.zeros(1, 4), self.gain * torch.stack(features)[None] - self.mean)


class Data(Dataset):
    class Settings(DataSettings, frozen=True):
        pass

    def read_questions(self, split):
        raise PipelineError(TableDataset, TableSettings, split)


class Network(VqaModel):
    class Settings(ModelSettings, frozen=True):
        pass

    def answer(self, regions, words):
        return Watched(), Padded(regions, words), DataSizes


class Questions(QuestionEncoder):
    class Settings(QuestionSettings, frozen=True):
        pass

    def forward(self, tokens):
        return PretrainedQuestions.forward(self, tokens)
