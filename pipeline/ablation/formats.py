"""Formats an ablation's results as Markdown, LaTeX and CSV."""

import re
from collections.abc import Callable, Sequence

import pandas as pd

from vqaflow.pipeline.ablation.results import DIFFERENCE_COLUMNS, ENSEMBLE_COLUMNS, INTERVAL_COLUMNS
from vqaflow.pipeline.evaluation.intervals import Difference
from vqaflow.pipeline.evaluation.text_tables import format_csv

TABLE_STYLE = {"index": False, "disable_numparse": True, "stralign": "right", "colalign": ["left"]}


def render_tables(results: pd.DataFrame, title: str, caveats: Sequence[str] = ()) -> dict[str, str]:
    """Return the text of each format by file name. `title` and `caveats` enclose the caption."""
    caption = (
        f"{title}. Accuracy under rule {' or '.join(results.rule.unique())}: mean and standard "
        f"deviation over {results.seeds[0]} seed(s). The 95% intervals are over images or "
        "their groups, and exclude the variance between seeds. The difference is from the first "
        "row, and is paired."
    )
    caption = " ".join([caption, *caveats])
    markdown = _format_columns(results, _escape_markdown).to_markdown(**TABLE_STYLE)
    latex = _format_columns(results, str).to_markdown(tablefmt="latex_booktabs", **TABLE_STYLE)
    return {
        "table.md": f"{caption}\n\n{markdown}\n",
        "table.csv": format_csv(results.to_dict("list")),
        "table.tex": f"% {caption}\n{latex}\n".replace("±", r"$\pm$"),
    }


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*<>\[\]|&])", r"\\\1", text)


def _format_columns(results: pd.DataFrame, escape: Callable[[str], str]) -> pd.DataFrame:
    def format_column(name: str, pattern: str = "{:.2f}") -> pd.Series:
        return results[name].map(lambda value: "" if pd.isna(value) else pattern.format(value))

    def join_columns(names: list[str], pattern: str) -> list[str]:
        return [pattern.format(*values) for values in results[names].to_numpy()]

    columns = {
        "Row": results.row.map(lambda name: escape(" ".join(name.split()))),
        "Accuracy": format_column("mean") + format_column("standard_deviation", " ± {:.2f}"),
        "Interval": join_columns(INTERVAL_COLUMNS, "{:.1f}-{:.1f}"),
    }
    if ENSEMBLE_COLUMNS[0] in results:
        columns["Ensemble"] = join_columns(ENSEMBLE_COLUMNS, "{:.2f} ({:.1f}-{:.1f})")
    differences = results[DIFFERENCE_COLUMNS].dropna().itertuples()
    columns["Difference"] = pd.Series(
        {index: str(Difference(*values)) for index, *values in differences}, dtype=str
    )
    if results.held_out.notna().any():
        columns["Held out"] = format_column("held_out")
    columns["Shuffled images"] = format_column("shuffled_images")
    if results.shuffled_questions.notna().any():
        columns["Shuffled questions"] = format_column("shuffled_questions")
    columns["Type prior"] = format_column("question_type_prior")
    columns["Parameters"] = (results.parameters / 1e6).map("{:.2f}M".format, na_action="ignore")
    columns["Questions/s"] = format_column("questions_per_second", "{:,.0f}")
    if results.paper.notna().any():
        columns["Paper"] = format_column("paper")
    return pd.DataFrame(columns, results.index).fillna("")
