"""Answer logits from an embedding space that regions, questions and answers have in common.

With few training examples, a pretrained encoder's embeddings of the answer texts are more
informative than what a classifier can learn. The head adds similarity terms to any network's
outputs, with weights predicted from the question.

A is the number of answer classes, and E the width of the embedding space. A probe is a vector
scaled so that its dot products with the training regions have a standard deviation of 1.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vqaflow.models.config.base import DataSizes, ModelSettings
from vqaflow.models.layers import Padded

ANSWER_EMBEDDING_WIDTH = 64  # of the answer embedding that the network predicts
CLASSIFIER_WEIGHT = 0.3  # of the network's class logits, when it also predicts an embedding
PRIOR_PSEUDOCOUNT = 0.1  # added to each answer's count in the prior
ATTENTION_SCALE = 2  # inverse temperature of the attention to regions similar to the question
MENTION_THRESHOLD = 2  # above this similarity, the question is taken to contain the answer's text
MEAN_IMAGE_SCALE = 30  # of the question's similarity to the mean training region

# The initial weight of each term. Triples are in the order of `_compute_region_similarity`.
REGION_ANSWER_WEIGHTS = (1.25, 0.55, 0.55)
REGION_QUESTION_WEIGHTS = (0.8, 0.3, 0.3)  # raise "yes" and lower "no"
ATTENDED_ANSWER_WEIGHT = 0.3  # the regions similar to the question, against each answer
QUESTION_ANSWER_WEIGHT = 0.3
MENTION_WEIGHT = -1  # an answer that the question contains is seldom correct
MEAN_IMAGE_WEIGHT = 0.5  # raises "yes" and lowers "no"


def count_extra_outputs(settings: ModelSettings) -> int:
    """Return how many of a network's outputs precede its class logits."""
    return ANSWER_EMBEDDING_WIDTH if settings.answers_as_text else 0


class TextSimilarityHead(nn.Module):
    """Adds embedding similarities to a network's logits. The `fit_*` methods set the buffers."""

    region_mean: Tensor  # [E], of the L2-normalized regions
    region_covariance: Tensor  # [E, E], of the L2-normalized regions
    question_mean: Tensor  # [E]
    whitening: Tensor  # [E, E]
    answer_mean: Tensor  # [E]
    answers: Tensor  # [A, E], centered and L2-normalized
    answer_probes: Tensor  # [A, E]
    log_prior: Tensor  # [A]
    signs: Tensor  # [A]: 1 for "yes", -1 for "no", otherwise 0

    def __init__(self, settings: ModelSettings, sizes: DataSizes) -> None:
        super().__init__()
        if not sizes.text_width:
            raise ValueError(
                "answers_as_text, match_answers and match_question need DataSizes.text_width, the "
                f"width of the text embeddings, but it is {sizes.text_width}."
            )
        self.settings = settings
        self.text_width = sizes.text_width
        # Only the image encoder's text tower embeds questions in the regions' space.
        self.reads_question = settings.match_question and settings.questions.frozen_model == ""
        initial_weights = (
            *REGION_ANSWER_WEIGHTS,
            *REGION_QUESTION_WEIGHTS,
            ATTENDED_ANSWER_WEIGHT,
            QUESTION_ANSWER_WEIGHT,
            MENTION_WEIGHT,
            MEAN_IMAGE_WEIGHT,
        )
        self.weights = nn.Linear(settings.width, len(initial_weights))
        nn.init.zeros_(self.weights.weight)
        self.weights.bias.data = torch.tensor(initial_weights)
        if settings.answers_as_text:
            self.answer_code = nn.Linear(self.text_width, ANSWER_EMBEDDING_WIDTH, bias=False)
            self.answer_code.weight.data *= 0.1  # the similarity terms dominate at first
        for name in ("region_mean", "question_mean", "answer_mean"):
            self.register_buffer(name, torch.zeros(self.text_width))
        for name in ("region_covariance", "whitening"):
            self.register_buffer(name, torch.eye(self.text_width))
        for name in ("answers", "answer_probes"):
            self.register_buffer(name, torch.zeros(sizes.answers, self.text_width))
        for name in ("log_prior", "signs"):
            self.register_buffer(name, torch.zeros(sizes.answers))

    def fit_regions(self, features: Tensor) -> None:
        """Fit the mean, covariance and whitening matrix to [N, C] training region features."""
        normalized = self._normalize_embeddings(features)
        self.region_mean.copy_(normalized.mean(0))
        self.region_covariance.copy_(normalized.T.cov(correction=0))
        # A few directions hold most of the variance, and would dominate every similarity.
        variances, axes = torch.linalg.eigh(self.region_covariance)
        mean_variance = variances.mean().clamp(min=1e-8)
        self.whitening.copy_(axes * (variances.clamp(min=0) / mean_variance + 1).rsqrt() @ axes.T)

    def fit_questions(self, embeddings: Tensor) -> None:
        """Fit the mean to the [N, E] embeddings of training questions."""
        # With N + 1, centering does not zero the embedding of a data set's only question.
        total = self._normalize_embeddings(embeddings).sum(0)
        self.question_mean.copy_(total / (len(embeddings) + 1))

    def fit_answers(
        self, embeddings: Tensor, counts: Tensor, signs: Tensor, *, is_new: bool
    ) -> None:
        """Set the answer embeddings, probes and prior. Call `fit_regions` first.

        Args:
            embeddings: [A, E] embeddings of the answer texts.
            counts: [A] occurrences of each answer in the training data.
            signs: [A], 1 for "yes", -1 for "no", otherwise 0.
            is_new: Whether to fit the answers' mean too. Fine-tuning keeps the stored mean.
        """
        normalized = self._normalize_embeddings(embeddings)
        if is_new:
            self.answer_mean.copy_(normalized.mean(0))
        self.answers.copy_(F.normalize(normalized - self.answer_mean, dim=-1))
        # The texts "yes" and "no" describe no image content, so their probes are zero.
        self.answer_probes.copy_(self._scale_to_probes(normalized) * (signs == 0)[:, None])
        self.log_prior.copy_((counts + PRIOR_PSEUDOCOUNT).log())
        self.signs.copy_(signs)

    def forward(self, outputs: Tensor, regions: Padded, tokens: Padded, words: Padded) -> Tensor:
        """Return the [B, A] answer logits.

        Args:
            outputs: The network's [B, extra + A] outputs; see `count_extra_outputs`.
            regions: The network's input features or grids. The first E channels are embeddings.
            tokens: The network's input tokens. With `reads_question`, the last is the question's
                embedding.
            words: The question encoder's [B, T, D] output.
        """
        extra_count = count_extra_outputs(self.settings)
        logits = outputs[:, extra_count:].to(self.log_prior.dtype)
        answers = self.answers.to(regions.values.dtype)  # autocast would cast for each matmul
        if self.settings.answers_as_text:
            predicted = outputs[:, :extra_count] @ self.answer_code.weight * self.text_width**0.5
            logits = CLASSIFIER_WEIGHT * logits + self.log_prior + predicted @ answers.T
        (
            region_answer_weights,
            region_question_weights,
            attended_answer_weight,
            question_answer_weight,
            mention_weight,
            mean_image_weight,
        ) = self.weights(words.mean()).to(logits.dtype).split([3, 3, 1, 1, 1, 1], 1)
        regions = self._normalize_regions(regions)
        mean_region = regions.mean()
        attended_offset = None
        if self.reads_question:
            question = self._normalize_embeddings(tokens.last()) - self.question_mean
            probe = self._scale_to_probes(question @ self.whitening)[:, None]
            mean_image_similarity = MEAN_IMAGE_SCALE * question @ self.region_mean[:, None]
            yes_logit = (
                _compute_region_similarity(regions, mean_region, probe, region_question_weights)
                + mean_image_weight * mean_image_similarity
            )
            answer_similarity = F.normalize(question, dim=-1) @ answers.T * self.text_width**0.5 / 3
            mention = (answer_similarity - MENTION_THRESHOLD).relu()
            logits = (
                logits
                + yes_logit * self.signs
                + question_answer_weight * answer_similarity
                + mention_weight * mention
            )
            attention = regions.softmax(ATTENTION_SCALE * (probe @ regions.values.mT))
            attended = (attention @ regions.values)[:, 0]
            attended_offset = attended_answer_weight * (attended - mean_region)
        if self.settings.match_answers:
            probes = self.answer_probes.to(answers.dtype)
            logits = logits + _compute_region_similarity(
                regions, mean_region, probes, region_answer_weights, attended_offset
            )
        return logits

    def _normalize_regions(self, regions: Padded) -> Padded:
        """Return the [B, K, E] L2-normalized region embeddings minus their training mean."""
        embeddings = regions.with_values(regions.values[..., : self.text_width]).pool_cells().values
        inverse_norms = 1 / embeddings.norm(dim=-1, keepdim=True).clamp(min=1e-4)
        centered = torch.addcmul(-self.region_mean.to(embeddings.dtype), embeddings, inverse_norms)
        return regions.with_values(centered)

    def _normalize_embeddings(self, vectors: Tensor) -> Tensor:
        """Return the first E channels of `vectors`, L2-normalized."""
        return F.normalize(vectors[..., : self.text_width].to(self.region_mean.dtype), dim=-1)

    def _scale_to_probes(self, vectors: Tensor) -> Tensor:
        """Scale [N, E] `vectors` so that their dot products with regions have unit variance."""
        variances = (vectors @ self.region_covariance * vectors).sum(-1, keepdim=True)
        return vectors * variances.clamp(min=1e-10).rsqrt()


def _compute_region_similarity(
    regions: Padded,
    mean_region: Tensor,
    probes: Tensor,
    weights: Tensor,
    offset: Tensor | None = None,
) -> Tensor:
    """Return the [B, N] weighted similarity of each image to each probe.

    All terms but the maximum are linear, so their vectors are summed before one small matmul.

    Args:
        regions: [B, K, E] centered embeddings. Region 0 is the entire image.
        mean_region: Their [B, E] mean.
        probes: [N, E] or [B, N, E].
        weights: [B, 3] weights of the entire image's similarity, of the mean over regions, and of
            the maximum over regions minus that mean.
        offset: A [B, E] vector whose similarity is added unweighted.
    """
    values = torch.where(regions.mask[..., None], regions.values, mean_region[:, None])
    image_weight, mean_weight, max_weight = weights[:, :, None].unbind(1)
    combined = image_weight * values[:, 0] + (mean_weight - max_weight) * mean_region
    if offset is not None:
        combined = combined + offset
    return (combined[:, None] @ probes.mT)[:, 0] + max_weight * (values @ probes.mT).amax(1)
