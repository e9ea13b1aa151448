"""The command's options. Every process of the service imports this, so it imports little."""

from pathlib import Path
from typing import Annotated, Any

import typer

# `--help` lists the panels in the order of the parameters.
_COMMON = "Common options"
_INPUT = "Input"
_CLUSTERING = "Clustering"
_OUTPUT = "Further output"
_FILE = "File parsing (detected by default)"
_SITES = "Sites and constraints"
_SERVICE = "Service"
_PAPERS = "Advanced: parameters of the published methods"


def _make_option(panel: str, help: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, show_default=False, **settings)


def _make_file_option(help: str) -> Any:
    return _make_option(_SITES, help, exists=True, dir_okay=False)


def cluster(
    context: typer.Context,
    file: Annotated[
        Path,
        typer.Argument(
            help="CSV, TSV, xlsx, Parquet, JSON Lines, .npy, sparse .npz, Matrix Market or PHYLIP, "
            "plain or gzipped. - reads stdin.",
            exists=True,
            dir_okay=False,
            allow_dash=True,
        ),
    ],
    output: Annotated[
        Path | None,
        _make_option(
            _COMMON,
            "Write the rows with their clusters, as CSV or .parquet. - is stdout.",
            "--output",
            "-o",
        ),
    ] = None,
    plot: Annotated[Path | None, _make_option(_COMMON, "Write a picture as PNG.")] = None,
    json: Annotated[
        bool, _make_option(_COMMON, "Print the job as JSON, not a summary.", "--json")
    ] = False,
    n_clusters: Annotated[
        int | None, _make_option(_COMMON, "The exact number of clusters.", "--n-clusters", "-k")
    ] = None,
    max_distance: Annotated[
        float | None, _make_option(_COMMON, "The maximum distance from a row to its exemplar.")
    ] = None,
    columns: Annotated[
        list[str] | None,
        _make_option(_COMMON, "The feature columns, comma-separated. Default: detected."),
    ] = None,
    id_column: Annotated[
        str | None, _make_option(_COMMON, "The column that names the rows.")
    ] = None,
    weight_column: Annotated[str | None, _make_option(_COMMON, "The column of weights.")] = None,
    metric: Annotated[
        str | None,
        _make_option(
            _COMMON,
            "sqeuclidean, euclidean, manhattan, cosine, correlation, haversine, gower, "
            "jaccard, dtw, levenshtein, jaro_winkler or ngram.",
        ),
    ] = None,
    variant: Annotated[
        str | None,
        _make_option(
            _COMMON,
            "auto (finds the natural groups), ap, adaptive, path, minimax, geodesic, partition, "
            "partition_adaptive, golden_section, genetic, gs_ga or landmark. Default: auto, or ap "
            "with a count, a preference, a threshold or an option that only ap takes.",
        ),
    ] = None,
    read_as: Annotated[
        str | None,
        _make_option(
            _INPUT,
            "points, similarity, distance, edges, distance_edges, similarity_edges or strings.",
        ),
    ] = None,
    ids: Annotated[
        list[str] | None,
        _make_option(_INPUT, "The row ids, comma-separated. They order an edge list's rows."),
    ] = None,
    label_column: Annotated[
        str | None, _make_option(_INPUT, "The column of true labels, for scoring.")
    ] = None,
    role_column: Annotated[
        str | None, _make_option(_INPUT, "The column of exemplar roles: allowed, never or always.")
    ] = None,
    category_columns: Annotated[
        list[str] | None, _make_option(_INPUT, "Columns of numbers that are categories.")
    ] = None,
    column_weights: Annotated[
        list[str] | None, _make_option(_INPUT, "Column weights, such as price=2,region=0.5.")
    ] = None,
    group_column: Annotated[
        str | None, _make_option(_INPUT, "Cluster each value of this column separately.")
    ] = None,
    scale: Annotated[
        str | None, _make_option(_INPUT, "auto, none, standard, minmax or maxabs.")
    ] = None,
    missing: Annotated[str | None, _make_option(_INPUT, "For blanks: error, mean or drop.")] = None,
    directed: Annotated[
        bool,
        _make_option(_INPUT, "Only an edge's target can be its source's exemplar.", "--directed"),
    ] = False,
    preference: Annotated[
        str | None,
        _make_option(
            _CLUSTERING, "Higher gives more clusters. One number, or one per row, comma-separated."
        ),
    ] = None,
    preference_quantile: Annotated[
        float | None, _make_option(_CLUSTERING, "The preference as a quantile, 0 to 1.")
    ] = None,
    min_similarity: Annotated[
        float | None, _make_option(_CLUSTERING, "The minimum similarity of a row to its exemplar.")
    ] = None,
    min_clusters: Annotated[
        int | None, _make_option(_CLUSTERING, "The minimum, for variants that search.")
    ] = None,
    max_clusters: Annotated[
        int | None, _make_option(_CLUSTERING, "The maximum, for variants that search.")
    ] = None,
    effort: Annotated[
        float | None, _make_option(_CLUSTERING, "A multiplier of the search work, 1 to 1000.")
    ] = None,
    certify: Annotated[
        bool, _make_option(_CLUSTERING, "Prove a bound on the optimality gap.", "--certify")
    ] = False,
    hierarchy: Annotated[
        bool, _make_option(_CLUSTERING, "Also merge the clusters into a hierarchy.", "--hierarchy")
    ] = False,
    seed: Annotated[int | None, _make_option(_CLUSTERING, "Seeds every random choice.")] = None,
    output_columns: Annotated[
        list[str] | None,
        _make_option(_OUTPUT, "The input columns to write, comma-separated. Default: all."),
    ] = None,
    clusters_output: Annotated[
        Path | None, _make_option(_OUTPUT, "Write a row for each cluster as CSV.")
    ] = None,
    model_output: Annotated[
        Path | None, _make_option(_OUTPUT, "Write the model, to predict from later.")
    ] = None,
    cut: Annotated[
        int | None, _make_option(_OUTPUT, "Cut the hierarchy at this many clusters.", min=1)
    ] = None,
    plot_kind: Annotated[
        str, _make_option(_OUTPUT, "clusters (default), profiles, dendrogram, heatmap or search.")
    ] = "clusters",
    encoding: Annotated[
        str | None, _make_option(_FILE, "The text encoding, such as cp1250.")
    ] = None,
    delimiter: Annotated[
        str | None, _make_option(_FILE, "The character between cells; \\t is a tab.")
    ] = None,
    decimal: Annotated[str | None, _make_option(_FILE, "The decimal mark: . or ,")] = None,
    day_first: Annotated[
        bool | None,
        _make_option(_FILE, "How to read dates such as 01/02/2024.", "--day-first/--month-first"),
    ] = None,
    min_year: Annotated[
        int | None, _make_option(_FILE, "The earliest year that two digits may mean.")
    ] = None,
    missing_values: Annotated[
        list[str] | None,
        _make_option(_FILE, "A code such as -999, 0,0 for coordinates, or none. Repeatable."),
    ] = None,
    header: Annotated[
        bool | None,
        _make_option(_FILE, "Whether the first row holds names.", "--header/--no-header"),
    ] = None,
    header_rows: Annotated[int | None, _make_option(_FILE, "The number of header rows.")] = None,
    skip_rows: Annotated[
        int | None, _make_option(_FILE, "The number of lines to skip above the table.")
    ] = None,
    sheet: Annotated[str | None, _make_option(_FILE, "The workbook's sheet.")] = None,
    candidates: Annotated[
        Path | None, _make_file_option("A table of the possible exemplars.")
    ] = None,
    rectangular: Annotated[
        bool,
        _make_option(
            _SITES,
            "The matrix's columns, or the edges' targets, are the candidates.",
            "--rectangular",
        ),
    ] = False,
    candidate_columns: Annotated[
        list[str] | None,
        _make_option(_SITES, "The candidates' columns, if their names differ from the rows'."),
    ] = None,
    candidate_id_column: Annotated[
        str | None, _make_option(_SITES, "The column of candidate ids.")
    ] = None,
    candidate_role_column: Annotated[
        str | None, _make_option(_SITES, "The column of candidate roles: allowed, never or always.")
    ] = None,
    opening_cost_column: Annotated[
        str | None, _make_option(_SITES, "The column of opening costs.")
    ] = None,
    capacity_column: Annotated[
        str | None, _make_option(_SITES, "The column of capacities.")
    ] = None,
    candidate_ids: Annotated[
        list[str] | None, _make_option(_SITES, "The candidate ids, comma-separated.")
    ] = None,
    demand_column: Annotated[
        str | None, _make_option(_SITES, "The column of demands. Default: the weights.")
    ] = None,
    must_link: Annotated[
        Path | None, _make_file_option("A file of row pairs that must share a cluster.")
    ] = None,
    cannot_link: Annotated[
        Path | None, _make_file_option("A file of row pairs that must not share a cluster.")
    ] = None,
    outlier_distance: Annotated[
        float | None,
        _make_option(_SITES, "Allow unassigned rows, each at the cost of this distance."),
    ] = None,
    objective: Annotated[
        str | None,
        _make_option(_SITES, "similarity (default), or coverage: serve the most weight."),
    ] = None,
    min_load: Annotated[
        float | None, _make_option(_SITES, "The minimum total demand of a cluster.")
    ] = None,
    max_load: Annotated[
        float | None, _make_option(_SITES, "The maximum total demand of a cluster.")
    ] = None,
    url: Annotated[
        str | None,
        _make_option(
            _SERVICE,
            "The URL of a running service. Default: a temporary one.",
            envvar="EXEMPLAR_URL",
        ),
    ] = None,
    api_key: Annotated[
        str | None, _make_option(_SERVICE, "The API key for --url.", envvar="EXEMPLAR_API_KEY")
    ] = None,
    timeout_seconds: Annotated[float | None, _make_option(_SERVICE, "The job's timeout.")] = None,
    textbook: Annotated[
        bool, _make_option(_PAPERS, "Run the published method, without local search.", "--textbook")
    ] = False,
    damping: Annotated[float | None, _make_option(_PAPERS, "From 0.5 to below 1.")] = None,
    max_iter: Annotated[
        int | None, _make_option(_PAPERS, "The maximum number of iterations.")
    ] = None,
    convergence_iter: Annotated[
        int | None, _make_option(_PAPERS, "Stable iterations to stop after.")
    ] = None,
    silhouette_metric: Annotated[
        str | None, _make_option(_PAPERS, "euclidean or sqeuclidean.")
    ] = None,
    n_neighbors: Annotated[
        int | None, _make_option(_PAPERS, "geodesic: neighbours of each row.")
    ] = None,
    radius: Annotated[
        float | None, _make_option(_PAPERS, "geodesic: the maximum edge length.")
    ] = None,
    n_partitions: Annotated[
        int | None, _make_option(_PAPERS, "partition: the number of blocks.")
    ] = None,
    n_landmarks: Annotated[
        int | None, _make_option(_PAPERS, "landmark: rows in each sample.")
    ] = None,
    rounds: Annotated[int | None, _make_option(_PAPERS, "landmark: samples to try.")] = None,
    population: Annotated[
        int | None, _make_option(_PAPERS, "genetic: preferences per generation.")
    ] = None,
    generations: Annotated[
        int | None, _make_option(_PAPERS, "genetic: the number of generations.")
    ] = None,
    crossover_rate: Annotated[
        float | None, _make_option(_PAPERS, "genetic: the crossover probability.")
    ] = None,
    mutation_rate: Annotated[
        float | None, _make_option(_PAPERS, "genetic: the mutation probability.")
    ] = None,
    margin: Annotated[
        float | None, _make_option(_PAPERS, "gs_ga: the gain that ends the search.")
    ] = None,
) -> None:
    """Cluster a file, and print a summary.

    Exit codes: 0 done, 1 the job failed, 2 bad options or file, 3 no service, 130 interrupted.
    """
    from exemplar_service.cluster.run import run

    raise typer.Exit(run(context.params))
