import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vqaflow.pipeline.graph.resolve import resolve_settings
from vqaflow.pipeline.training.question_split import split_questions


@pytest.fixture(scope="module")
def settings():
    return resolve_settings({})[0].training


def split_groups(settings, groups, base_groups=(), replayed_count=0):
    is_replayed = np.arange(len(groups)) >= len(groups) - replayed_count
    is_known = np.isin(groups, list(base_groups))
    return split_questions(groups, np.ones(len(groups), bool), is_replayed, is_known, settings)


@given(st.integers(0, 99), st.integers(1, 600), st.integers(0, 300))
def test_split_questions_holds_out_disjoint_groups_and_no_replayed_row(
    settings, seed, labeled_count, replayed_count
):
    groups = np.random.default_rng(seed).integers(200, size=labeled_count + replayed_count)
    split = split_groups(settings, groups, replayed_count=replayed_count)
    holdouts = [split.validation, *split.calibration]
    held_out = np.concatenate([holdout.held_out for holdout in holdouts])
    assert len(set(held_out)) == len(held_out)
    assert (held_out < labeled_count).all()
    for holdout in holdouts:
        is_held_out_group = np.isin(groups, groups[holdout.held_out])
        assert holdout.training.tolist() == np.flatnonzero(~is_held_out_group).tolist()


def test_split_questions_ignores_row_order(settings):
    groups = np.arange(300) // 3
    forward = split_groups(settings, groups).validation.held_out
    backward = split_groups(settings, groups[::-1]).validation.held_out
    assert set(groups[forward]) == set(groups[::-1][backward])


def test_split_questions_prefers_groups_that_base_model_never_saw(settings):
    split = split_groups(settings, np.arange(200), base_groups=range(100))
    assert len(split.validation.held_out) == 15
    assert all(holdout.held_out.min() >= 100 for holdout in (split.validation, *split.calibration))


def test_split_questions_validates_when_base_model_saw_every_group(settings):
    split = split_groups(settings, np.arange(100), base_groups=range(100))
    assert len(split.validation.held_out) == 15
    assert sum(len(fold.held_out) for fold in split.calibration) == 85


@pytest.mark.parametrize(("group_count", "fold_count"), [(20, 0), (200, 3), (500, 2), (800, 1)])
def test_split_questions_trains_only_as_many_folds_as_needed(settings, group_count, fold_count):
    assert len(split_groups(settings, np.arange(group_count)).calibration) == fold_count


def test_split_questions_halves_capped_validation_set_of_large_set(settings):
    groups = np.arange(500_000) // 5
    split = split_groups(settings, groups)
    [calibration] = split.calibration
    assert not split.is_small
    assert len(split.validation.held_out) == len(calibration.held_out) == 2050
    assert set(groups[calibration.held_out]).isdisjoint(groups[split.validation.held_out])
    assert len(split.validation.training) == 500_000 - 4100


def test_paper_preset_has_no_validation_set():
    [settings] = resolve_settings({"preset": "paper"})
    assert settings.training.held_out == 0
