"""A result reports a parameter only if the job used it."""

import numpy as np
import pytest

from exemplar_core import Groups, Items, Options, Points, Role
from exemplar_core.fit import cluster_items
from exemplar_core.solver.messages.propagation import Propagation
from tests.core.samples import generate_blobs, run_fit
from tests.support.shared import ROOT

MESSAGE_PARAMETERS = {"damping", "max_iter", "convergence_iter"}


def test_message_parameters_are_reported_only_where_messages_pass():
    points = generate_blobs(0, 200)
    assert run_fit(points).parameters.keys() >= MESSAGE_PARAMETERS
    for result in run_fit(points, variant="minimax", damping=0.7), run_fit(np.ones((5, 2))):
        assert result.iterations == 0
        assert not result.parameters.keys() & MESSAGE_PARAMETERS


def test_each_group_reports_its_own_message_parameters():
    points = np.vstack([generate_blobs(0, 50), np.ones((5, 2))])
    groups = Groups(np.repeat([0, 1], [50, 5]), ["blobs", "constant"])
    result = cluster_items(Items(Points(points), groups=groups), Options())
    assert ["damping" in group.parameters for group in result.groups] == [True, False]


@pytest.mark.parametrize("options", [{"n_clusters": 5}, {"preference": -0.05}, {}])
def test_partitions_start_the_messages_on_many_points(options, monkeypatch):
    partition_counts, initialize = [], Propagation.__init__

    def record_start(self, problem, start=None, *arguments):
        partition_counts.append(start and len(np.unique(start.partition)))
        initialize(self, problem, start, *arguments)

    monkeypatch.setattr(Propagation, "__init__", record_start)
    result = run_fit(generate_blobs(0, 21_000), variant="partition", n_partitions=7, **options)
    assert result.parameters["n_partitions"] == 7
    assert set(partition_counts) == {7}


def test_the_seed_chooses_the_sample_of_the_silhouette():
    points = generate_blobs(0, 30_000, center_count=1)
    roles = np.where(np.arange(len(points)) < 3, Role.ALWAYS, Role.NEVER)
    first, repeated, other = (run_fit(points, roles=roles, n_clusters=3, seed=s) for s in (1, 1, 2))
    assert (first.labels == other.labels).all()
    assert first.scores["silhouette"] == repeated.scores["silhouette"] != other.scores["silhouette"]


def test_no_generator_in_the_core_has_a_constant_seed():
    paths = (ROOT / "worker" / "exemplar_core").rglob("*.py")
    assert [path.name for path in paths if "default_rng(0" in path.read_text()] == ["warmup.py"]
