"""BERT (Devlin et al. 2019) as the question encoder."""

import json

from torch import nn
from transformers import BertConfig, BertModel

from vqaflow.models.config.base import DataSizes, ModelSettings
from vqaflow.models.config.bert import BertQuestionsSettings
from vqaflow.models.questions.base import PretrainedQuestions


class BertQuestions(PretrainedQuestions):
    """BERT's last hidden states, projected to the network's width."""

    Settings = BertQuestionsSettings
    architecture = "BertModel"
    options = {"add_pooling_layer": False}

    def __init__(self, settings: ModelSettings, sizes: DataSizes) -> None:
        super().__init__(settings, sizes)
        config_values = json.loads(sizes.pretrained_config or "{}")
        config = BertConfig.from_dict(config_values, attn_implementation="sdpa")
        self.bert = BertModel(config, **self.options)
        self.output = nn.Linear(config.hidden_size, settings.width)

    @property
    def pretrained(self) -> nn.Module:
        return self.bert
