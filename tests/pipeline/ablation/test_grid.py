import pytest

from vqaflow.pipeline.ablation.grid import BUILT_IN_TABLES, expand_table, read_table
from vqaflow.pipeline.settings.components import NETWORKS


def test_baselines_table_has_every_network_on_the_same_features():
    table = read_table("baselines")
    rows = expand_table(table, {"dataset": "vqa2"}, None, seeds=1)
    assert {row.runs[0].model.model for row in rows} == set(NETWORKS.built_in) == set(table.paper)
    assert len({row.runs[0].detector for row in rows}) == 1


@pytest.mark.parametrize("name", BUILT_IN_TABLES)
def test_expand_table_gives_distinct_runs_for_built_in_tables(name):
    table = read_table(name)
    rows = expand_table(table, {"dataset": "vqa2"}, None, seeds=3)
    assert len({run for row in rows for run in row.runs}) == 3 * len(table.rows)
    assert set(table.paper) <= set(table.rows)
