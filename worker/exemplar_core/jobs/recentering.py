"""Refinement on all points of a solution from a sample or a projection."""

from dataclasses import replace

from exemplar_core.jobs.formulation import expand_preferences
from exemplar_core.jobs.job import Job, Solution
from exemplar_core.similarity.points import PointSpace
from exemplar_core.similarity.space import Assignment
from exemplar_core.solver.candidate_lists.refinement import CandidateLists
from exemplar_core.solver.problem import Problem


def recenter_solution(job: Job, solution: Solution) -> Solution:
    """Move each exemplar to its cluster's best listed candidate, while the objective improves."""
    space, mean_weight = job.space, float(job.weights.mean()) or 1.0
    assert isinstance(space, PointSpace)
    problem = Problem(space, job.weights / mean_weight, job.roles)
    preferences = expand_preferences(solution.preference, job.weights, job.roles)
    lists = CandidateLists(problem, -preferences / (space.scale * mean_weight), job.options.seed)
    exemplars, near, *_ = lists.recenter_exemplars(lists.evaluate_solution(solution.exemplars, 1))
    assignment = Assignment(near.labels[:, 0], near.similarities[:, 0]).assign_exemplars(
        exemplars, 0.0
    )
    return replace(solution, exemplars=exemplars, assignment=assignment, formulation=None)
