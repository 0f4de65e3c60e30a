"""Publishes a finished ablation's runs and tables."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from vqaflow.pipeline.ablation.formats import render_tables
from vqaflow.pipeline.ablation.grid import Variant, group_plans
from vqaflow.pipeline.ablation.results import collect_results
from vqaflow.pipeline.console import format_path
from vqaflow.pipeline.evaluation.score import read_metrics
from vqaflow.pipeline.graph.plan import Plan
from vqaflow.pipeline.io.fingerprints import compute_fingerprint
from vqaflow.pipeline.io.locks import acquire_lock
from vqaflow.pipeline.io.result_files import publish_files, skip_if_read_only
from vqaflow.pipeline.stages.scores import ScoresStage
from vqaflow.pipeline.workspace.publishing import publish_run


def publish_ablation(
    table_name: str, variants: Sequence[Variant], plans: Sequence[Plan], *, ensemble: bool = False
) -> None:
    """Publish every run, write the result tables to `ablations/`, and print one of them.

    `plans` follow the runs of all `variants` in order.
    """
    for plan in plans:
        publish_run(plan)
    results = collect_results(variants, group_plans(variants, plans), ensemble=ensemble)
    title = (
        f"{_join_distinct(plan.dataset.label for plan in plans)}, "
        f"{_join_distinct(plan.encoder_name.name for plan in plans)} regions, "
        f"preset {_join_distinct(plan.settings.preset for plan in plans)}"
    )
    key = results[["row", "rule", "runs"]].to_numpy().tolist()
    if ensemble:
        key.append(True)
    name = f"{Path(table_name).stem}-{compute_fingerprint(key)}"
    directory = plans[0].work_dir / "ablations" / name
    caveats = (read_metrics(ScoresStage.get(plan).path).get("contamination") for plan in plans)
    texts = render_tables(results, title, list(dict.fromkeys(filter(None, caveats))))
    with skip_if_read_only(directory, texts), acquire_lock(directory):
        directory.mkdir(exist_ok=True)
        publish_files(directory, {file_name: text.encode() for file_name, text in texts.items()})
    print(f"\n{texts['table.md']}\n{format_path(directory)}/  {' '.join(texts)}")


def _join_distinct(names: Iterable[str]) -> str:
    return " or ".join(dict.fromkeys(names))
