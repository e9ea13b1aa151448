"""The summary's table: the heaviest clusters, or the themes over them."""

from collections.abc import Sequence
from typing import Any

from rich import box
from rich.table import Table

from exemplar_jobs.formats.linkage import cut_linkage
from exemplar_jobs.formats.profiles import describe_trait, format_number
from exemplar_service.cluster.errors import escape_unprintable

MAX_CLUSTERS = 20
MAX_MEMBERS = 3
MAX_NAME_LENGTH = 60
LOAD_FIELDS = {"candidates", "demand_column", "min_load", "max_load"}
TEXT_HEADINGS = "Group", "Exemplar", "What sets it apart", "Its largest clusters"


def _truncate_text(text: object) -> str:
    line = escape_unprintable(" ".join(str(text).split()))
    return line if len(line) <= MAX_NAME_LENGTH else line[: MAX_NAME_LENGTH - 3] + "..."


def _format_name(cluster: dict[str, Any], noun: str = "row") -> str:
    """Return the cluster's name, or else its exemplar's index and first values."""
    if cluster.get("name") is not None:
        return _truncate_text(cluster["name"])
    values = list((cluster.get("values") or {}).values())
    shown = [
        value if isinstance(value, str) else f"{value:g}"
        for value in values[:4]
        if value is not None
    ]
    suffix = f": {', '.join(shown)}{', ...' * (len(values) > 4)}" if shown else ""
    return _truncate_text(f"{noun} {cluster['exemplar']}{suffix}")


def _build_table(columns: dict[str, Sequence[str]]) -> Table:
    """Build a table from `columns`, omitting those whose cells are all empty."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    for heading in columns:
        is_text = heading in TEXT_HEADINGS
        table.add_column(heading, justify="left" if is_text else "right", overflow="fold")
    for row in zip(*columns.values(), strict=True):
        table.add_row(*row)
    return table


def _select_heaviest(clusters: Sequence[dict[str, Any]]) -> list[tuple[int, dict[str, Any]]]:
    return sorted(enumerate(clusters), key=lambda pair: -(pair[1]["weight"] or 0))[:MAX_CLUSTERS]


def build_cluster_table(
    result: dict[str, Any], input_fields: dict[str, Any], is_distance: bool
) -> Table:
    indices, clusters = zip(*_select_heaviest(result["clusters"]), strict=True)
    has_weights = any(cluster["weight"] != cluster["size"] for cluster in clusters)
    has_loads = bool(LOAD_FIELDS & {*input_fields, *result["parameters"]})
    means = [cluster["weighted_similarity"] for cluster in clusters]
    noun = "candidate" if "candidates" in input_fields else "row"
    return _build_table(
        {
            "Cluster": [str(index) for index in indices],
            "Group": [
                "" if c.get("group") is None else _truncate_text(c["group"]) for c in clusters
            ],
            "Exemplar": [_format_name(cluster, noun) for cluster in clusters],
            "Size": [f"{cluster['size']:,}" for cluster in clusters],
            "Weight": [format_number(cluster["weight"]) * has_weights for cluster in clusters],
            "Load": [format_number(cluster["load"]) * has_loads for cluster in clusters],
            "Distance" if is_distance else "Similarity": [
                format_number(0 - mean if is_distance and mean is not None else mean)
                for mean in means
            ],
            "What sets it apart": [
                "\n".join(
                    _truncate_text(describe_trait(trait)) for trait in cluster.get("profile") or ()
                )
                for cluster in clusters
            ],
        }
    )


def build_theme_table(result: dict[str, Any], count: int) -> Table:
    """Build the table of the hierarchy cut at `count`, numbered as in the output files."""
    leaves = result["clusters"]
    tree = result["linkage"], result["exemplars"], result["linkage_exemplars"]
    exemplars, leaf_themes = cut_linkage(*tree, count)
    leaves_by_theme: list[list[dict[str, Any]]] = [[] for _ in exemplars]
    for leaf, theme in zip(leaves, leaf_themes.tolist(), strict=True):
        leaves_by_theme[theme].append(leaf)
    themes = [
        {
            "leader": next(leaf for leaf in members if leaf["exemplar"] == exemplar),
            "members": [
                leaf for _, leaf in _select_heaviest(members) if leaf["exemplar"] != exemplar
            ],
            "count": len(members),
            "size": sum(leaf["size"] for leaf in members),
            "weight": sum(leaf["weight"] for leaf in members),
        }
        for exemplar, members in zip(exemplars.tolist(), leaves_by_theme, strict=True)
    ]
    indices, shown = zip(*_select_heaviest(themes), strict=True)
    return _build_table(
        {
            "Theme": [str(index) for index in indices],
            "Exemplar": [_format_name(theme["leader"]) for theme in shown],
            "Size": [f"{theme['size']:,}" for theme in shown],
            "Clusters": [f"{theme['count']:,}" for theme in shown],
            "Its largest clusters": [
                "\n".join(map(_format_name, theme["members"][:MAX_MEMBERS])) for theme in shown
            ],
        }
    )
