"""GA-AP and GS/GA-AP: a real-coded genetic algorithm that maximizes silhouette over preferences."""

from typing import Any

import numpy as np

from exemplar_core.jobs.job import Solution
from exemplar_core.runtime.seeding import create_generator
from exemplar_core.variants.plain import compute_golden_preference
from exemplar_core.variants.searches.base import Search

_DEFAULTS = {"population": 12, "generations": 8, "crossover_rate": 0.8, "mutation_rate": 0.02}
_DEFAULT_MARGIN = 0.1
# Trials on few rows are cheap, and their silhouettes change erratically with the preference.
_MAX_SMALL_INPUT_ROWS, _SMALL_INPUT_POPULATION = 1000, 60
# Genes are in [0, 1]. The search stops when their range is below this.
_GENE_TOLERANCE = 0.005


def solve_genetic(search: Search) -> Solution:
    options, parameters = search.job.options, dict[str, Any](_DEFAULTS)
    if search.solver.problem.n <= _MAX_SMALL_INPUT_ROWS:
        parameters["population"] = _SMALL_INPUT_POPULATION
    parameters |= {
        name: value for name in parameters if (value := getattr(options, name)) is not None
    }
    size, rng = parameters["population"], create_generator()
    genes = search.sample_initial_genes(size, rng)
    probabilities = np.arange(1, size + 1) / (size * (size + 1) / 2)
    for _ in range(parameters["generations"]):
        scores = [search.score_trial(search.evaluate_gene(gene)) for gene in genes]
        ranked = genes[np.argsort(scores, kind="stable")]
        if np.ptp(genes) < _GENE_TOLERANCE:
            break
        first_parents, second_parents = rng.choice(ranked, (2, size), p=probabilities)
        blend = rng.uniform(-0.25, 1.25, size) * (rng.random(size) < parameters["crossover_rate"])
        genes = np.clip(first_parents + blend * (second_parents - first_parents), 0, 1)
        genes = np.where(rng.random(size) < parameters["mutation_rate"], rng.random(size), genes)
        genes[0] = ranked[-1]
    solution = search.build_solution(search.evaluate_gene(ranked[-1]))
    solution.parameters |= parameters
    return solution


def solve_gs_ga(search: Search) -> Solution:
    """Return the golden-section preference's solution if its score exceeds the median preference's
    silhouette by more than `margin`. Otherwise run the genetic search."""
    formulation, value = search.formulation, search.job.options.margin
    median = search.evaluate_offset(
        formulation.preference_to_offset(formulation.compute_quantile(0.5, with_diagonal=True))
    )
    golden = search.evaluate_offset(
        formulation.preference_to_offset(compute_golden_preference(formulation))
    )
    baseline = median.silhouette.mean if median.silhouette else np.inf
    margin = _DEFAULT_MARGIN if value is None else value
    solution = (
        search.build_solution(golden)
        if search.score_trial(golden) > baseline + margin
        else solve_genetic(search)
    )
    solution.parameters["margin"] = margin
    return solution
