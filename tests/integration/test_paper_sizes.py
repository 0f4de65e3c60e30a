"""Every row of the papers' ablation tables builds at full size and takes a training step."""

import numpy as np
import pytest
import torch

from vqaflow.models.layers import Padded
from vqaflow.pipeline.ablation.grid import expand_table, read_table
from vqaflow.pipeline.data.loading.loader import Batch
from vqaflow.pipeline.data.records import Annotations, Questions
from vqaflow.pipeline.data.text.training_set import tokenize_questions
from vqaflow.pipeline.training.initialization import initialize_model
from vqaflow.pipeline.training.objective import Supervision
from vqaflow.pipeline.training.step import StepMode, TrainStep

CPU = torch.device("cpu")
FLAGS = {"dataset": "vqa2", "min_answer_count": 1}
# The rows to test, by table. An empty tuple selects all.
ROW_NAMES = {"mlin": (), "qbn": (), "baselines": ("butd", "mfh", "ban", "dfaf")}
SETTINGS_BY_ROW = {
    f"{table}:{row.name}": row.runs[0]
    for table, row_names in ROW_NAMES.items()
    for row in expand_table(read_table(table), FLAGS, None, seeds=1, row_names=row_names)
}
ANSWERS = ["red", "no"]
SPLIT = (
    Questions(np.arange(2), ["What colour is the old man's very large hat?", "Is it?"], ["a", "b"]),
    Annotations.from_texts([0, 1], [[answer] for answer in ANSWERS], ANSWERS, ANSWERS, ANSWERS),
)


@pytest.mark.parametrize("row", SETTINGS_BY_ROW)
def test_train_step_updates_every_parameter_at_expected_rate(row):
    settings = SETTINGS_BY_ROW[row]
    data = tokenize_questions(
        [SPLIT], settings.text, pretrained=settings.model.questions.pretrained
    )
    state_width = 768 if settings.question_model else None
    model = initialize_model(settings, data, 2048, state_width)
    trainer = TrainStep(
        model,
        Supervision.from_training_set(data),
        settings.training,
        [1],
        CPU,
        torch.float32,
        StepMode(2),
    )
    shape = (2, 100, 2, 2, 2048) if settings.model.needs_grids else (2, 100, 2048)
    regions = Padded(torch.rand(shape), torch.ones(2, 100, dtype=torch.bool))
    mask = torch.arange(data.tokens.shape[1]) < torch.tensor(data.lengths)[:, None]
    initial_weight = model.region_encoder.output.weight.clone()

    token_ids = torch.tensor(data.tokens).long()
    tokens = Padded(torch.rand(*token_ids.shape, state_width) if state_width else token_ids, mask)
    trainer.train_step(
        Batch(
            torch.arange(2),
            regions,
            tokens,
            torch.zeros(*regions.mask.shape, 4),
            torch.ones(2, dtype=torch.bool),
        )
    )

    assert trainer.curves["loss"][0] > 0
    assert trainer.has_finite_weights()
    assert not model.region_encoder.output.weight.equal(initial_weight)
    rates = {
        parameter: group["lr"]
        for group in trainer.optimizer.param_groups
        for parameter in group["params"]
        if parameter in trainer.optimizer.state
    }
    full_rate = rates[model.region_encoder.output.weight]
    for name, parameter in model.named_parameters():
        rate_factor = settings.model.questions.bert_rate if ".bert." in name else 1
        assert rates.get(parameter, 0) == pytest.approx(rate_factor * full_rate), name
