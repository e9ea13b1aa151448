"""A job's progress reports, stage timings and approximations."""

import time

from exemplar_core.interface.options import Progress
from exemplar_core.interface.results import Notice

APPROXIMATIONS = {
    "coarse_level": "The rows were first grouped into many small clusters, which were clustered in "
    "turn. Local search then improved the result on all the rows.",
    "neighbor_graph": "Messages passed between each row and its near neighbours, not all rows.",
    "shortlisted_candidates": "Local search tried the most promising candidates in each cluster, "
    "not every row. In large clusters it judged most moves on a sample of the rows.",
    "compressed_columns": "Exemplars were first chosen on the rows' principal components, and then "
    "improved on all the columns.",
    "pooled_search": "The search's trials, and their silhouettes, are those of a coreset. Local "
    "search then improved the best on all the rows.",
    "rules_search": "A search found a clustering that satisfies the constraints. It is not "
    "proved optimal.",
    "pooled_rules": "Under the load limits, exemplars were first chosen on a coreset, and then "
    "improved on all the rows.",
    "landmark_sample": "Exemplars were chosen on samples of the rows.",
    "swept_cover": "On a large graph, a set cover search replaced message passing.",
    "sampled_rows": "Exemplars were sought on samples of the rows and their nearer candidates.",
    "greedy_start": "With many edges, local search chose the initial exemplars, without message "
    "passing.",
    "raised_damping": "The messages oscillated, so damping was raised to 0.9.",
    "reinforced_preferences": "The messages did not converge, so the preferences were moved "
    "towards their decisions. Local search then used the true preferences.",
    "iteration_limit": "A run of message passing was cut off at `max_iter`.",
    "round_limit": "Local search was cut off while some moves still gained.",
    "search_limit": "The best number of clusters was the highest that is tried by default. Set "
    "`max_clusters` to try more.",
    "shortlisted_paths": "Shortest paths were followed from a subset of the candidates, not from "
    "every row.",
    "sampled_groups": "The number of groups and their shapes were judged on samples of the rows.",
    "sampled_threshold": "The threshold was chosen from the neighbours of a sample of the rows.",
    "sampled_hierarchy": "The clusters were merged by the distances between samples of their rows, "
    "or between their exemplars.",
    "sampled_medoid": "An exemplar was moved to the most central row of a sample.",
    "sampled_preference": "The preference is a quantile of a sample of the pairs.",
    "sampled_silhouette": "The silhouettes are those of a sample of the rows.",
    "sampled_davies_bouldin": "The Davies-Bouldin index is a mean over a sample of the clusters.",
}


class Monitor:
    def __init__(self, progress: Progress | None = None) -> None:
        self.seconds: dict[str, float] = {}
        self.message_run_count = 0
        self._codes: set[str] = set()
        self._progress, self.stage, self._stage_start = progress, "similarity", time.perf_counter()
        self.report_progress(self.stage)

    def report_progress(
        self, stage: str, iteration: int | None = None, n_clusters: int | None = None
    ) -> None:
        """Record the current `stage` and call the progress callback, which may raise to cancel."""
        now = time.perf_counter()
        self.seconds[self.stage] = self.seconds.get(self.stage, 0) + now - self._stage_start
        self.stage, self._stage_start = stage, now
        if self._progress:
            self._progress(stage, iteration, n_clusters)

    def record_approximation(self, code: str) -> None:
        """Record that the job used one of the `APPROXIMATIONS`."""
        self._codes.add(code)

    @property
    def approximations(self) -> list[Notice]:
        return [Notice(code, APPROXIMATIONS[code]) for code in sorted(self._codes)]
