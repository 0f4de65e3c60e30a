import numpy as np
import torch

from tests.support.training import QUESTIONS, write_features
from vqaflow.pipeline.data.loading.loader import BatchLoader
from vqaflow.pipeline.data.loading.question_inputs import QuestionInputs
from vqaflow.pipeline.data.loading.windows import iter_batch_indices, plan_windows
from vqaflow.pipeline.data.text.tokenizer import TokenizedQuestions
from vqaflow.pipeline.distributed import DistributedContext
from vqaflow.pipeline.features.store import FeatureStore


def build_loader(store, tokens, lengths):
    image_indices = store.find_rows(QUESTIONS.image_names)
    texts = QuestionInputs.from_tokens(TokenizedQuestions(tokens, lengths))
    return BatchLoader(store, image_indices, texts, torch.device("cpu"), torch.float32)


def load_batches(loader, windows, batch_size, skip=0):
    return list(
        loader.iter_batches(iter_batch_indices(windows, batch_size, DistributedContext(), skip))
    )


def test_loader_pairs_each_question_with_its_image_across_files():
    paths = [write_features("b.h5", slice(25, 40)), write_features("a.h5", slice(25))]
    tokens = np.arange(80)[:, None].repeat(3, 1)
    with FeatureStore(paths, grids=False) as store:
        loader = build_loader(store, tokens, lengths=np.arange(80) % 2 + 1)
        windows = plan_windows(loader.image_indices, 15, np.random.default_rng(0))
        batches = load_batches(loader, windows, 8)
        resumed_batches = load_batches(loader, windows, 8, skip=5)
    torch.testing.assert_close(resumed_batches, batches[5:])
    assert sorted(torch.cat([batch.questions for batch in batches]).tolist()) == list(range(80))
    for questions, regions, words, boxes, _ in batches:
        assert boxes[:, 1].tolist() == [[0, 0, 0.5, 0.5]] * len(questions)
        assert (regions.values[:, 0, -1] * 64).tolist() == (questions % 40).tolist()
        assert regions.mask.sum(1).tolist() == (questions % 40 % 3 + 1).tolist()
        assert words.values[:, 0].tolist() == questions.tolist()
        assert words.mask.sum(1).tolist() == (questions % 2 + 1).tolist()


def test_loader_pads_only_the_batch_that_contains_a_long_question():
    with FeatureStore([write_features("a.h5")], grids=False) as store:
        loader = build_loader(store, np.ones((80, 200)), lengths=np.array([200] + [5] * 79))
        batches = load_batches(loader, [np.arange(80)], 40)
    assert [batch.tokens.mask.shape[1] for batch in batches] == [200, 8]
