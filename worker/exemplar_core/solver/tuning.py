"""The solvers' constants, each with its reason. The limits that choose a solver are in
`variants/solver_selection.py`.

*Work* is counted in vector operations, never timed, for reproducibility. An *effort* is a
multiple of the usual work.
"""

# Messages

JITTER_EPSILONS = 3.4
"""Costs are jittered by this many machine epsilons: enough to break exact ties, and no more."""
MAX_FLOAT64_ROWS = 2000
"""Textbook mode passes float64 messages on up to this many rows. At a low damping or preference,
the first iterations can amplify a rounding error by 1e9, and so change the exemplars."""
REPORT_INTERVAL_WORK = 2e9
"""Work between reports of progress, which is also when a job can be cancelled."""
WARMUP_PERIODS = 4
"""A damping period is 1 / (1 - damping) iterations. For this many, the exemplars may be stable only
because the availabilities are still near 0."""
MAX_UNCONVERGED_PERIODS = 10
"""Most runs converge within this many periods. After that, damping is raised or costs
reinforced."""
ROWS_PER_UNCONVERGED_ROW = 5000
"""On a graph, one row in this many may still flip, for local search to decide. Otherwise the
iteration count would grow with the graph's size."""
RAISED_DAMPING = 0.9
"""The first remedy for oscillation. Higher damping slows the messages, and ends few
oscillations."""
INITIAL_STEP_SIZE, STEP_GROWTH, MAX_STEP_SIZE = 0.01, 1.6, 0.1
"""The second remedy, reinforcement, shifts each cost by this fraction per period. The step starts
small, to break only ties, and stays small enough for the messages to follow."""
EVIDENCE_GAIN, TIE_BREAK_DIVISOR = 3, 5
"""Evidence of a third of the cost gives the full step. The tie-breaking term is smaller."""

# Local search

PERTURBATIONS, PERTURBATIONS_PER_ROW = 50, 4
"""Perturbations at an effort of 1, and the limit per row, for tiny problems."""
WORK_PER_ROW, MIN_WORK, MAX_WORK = 4000, 2.5e6, 1.5e9
"""Work for perturbations: less than the messages take, and from about 1 ms to about 1 s."""
K_MEDOIDS_EFFORT = 8
"""Effort multiplier for a given `n_clusters`, where the goal is the optimal k-medoids solution."""
EFFORT_PER_PART = 8
"""A request's further effort is spent this much at a time, since each part starts its relaxation
afresh."""
FEW_ROWS, FEW_ROWS_EFFORT = 2000, 4
"""On fewer rows, a search for a count that is up to this much longer still takes milliseconds."""
MAX_HIGH_LOSS_ROWS, MAX_HIGH_LOSS_FRACTION, MIN_LOSS_CONCENTRATION = 200, 0.1, 0.6
"""If this many rows, and at most this fraction of all, have most of the loss, a k-medoids search is
repeated on them."""
MIN_ROWS_FOR_HIGH_LOSS, MIN_REDUCTION = 600, 3
"""On fewer rows, or if that would reduce them by a smaller factor, perturbing all is as cheap."""
POLISHING_EFFORT = 0.5
"""After a minimum cover, few moves keep every row covered, so a long search gains little."""
FULL_EFFORT_DEGREE = 10
"""With fewer edges per row there are fewer moves still, so a large cover gets less effort."""
ANNEALING_RUNS, ANNEALING_WORK_PER_EDGE, MAX_ANNEALING_WORK = 8, 600, 5e7
"""Where a count barely covers every row, several short annealing runs find the best set more often
than one long one. Together they take about as long as the perturbations."""
MAX_ANNEALED_EXEMPLARS, MAX_ANNEALED_EDGES = 200, 500_000
"""With more exemplars or edges, a run ends before it has moved each exemplar a few times."""

# A given count

MAX_BISECTIONS, MIN_BRACKET_RATIO = 40, 1.0005
"""Textbook mode stops bisecting once the ratio of the bracketing cost offsets is this small."""
MAX_OFFSET_ESTIMATES, MAX_COUNT_RATIO = 4, 1.25
"""Local search quickly corrects a count that is within this factor of the right one."""

# The coreset of the all-pairs solver

MIN_ROWS_FOR_CORESET = 1500
"""Below this, messages on all the rows are quick at any cluster size."""
LARGE_CLUSTER, LARGE_COUNTED_CLUSTER = 250, 125
"""Pruning leaves each row about as many active pairs as its cluster has rows, so past this size
two levels are quicker than one. At a given count the longer search favours them sooner."""
LARGE_CLUSTER_OF_LIGHT_ROWS = 50
"""Light rows keep many more pairs active, and lose little by being left out of a coreset."""
ROWS_PER_CORESET_ROW = 7
"""Few enough that the coreset keeps the data's shape."""
CORESET_EFFORT, COUNTED_CORESET_EFFORT = 4, 2
"""Perturbations are cheap on the coreset, and it decides where the clusters lie."""
RESTARTS, MAX_ALTERNATIVES, MAX_ALTERNATIVE_RATIO = 12, 3, 1.03
"""Random starts on the coreset, and how many of their optima are finished on all the rows, if
their excess cost is within this factor of the best."""
ALTERNATIVES_WORK = 1.5e8
"""Each of those takes a few passes over all pairs. The number tried, times the work of a pass,
stays within this limit, which is about half a second."""

# Set covers

MAX_COVER_EDGES, MAX_COVER_SAMPLES = 1_000_000, 8
"""Tiles with more edges are covered by samples of the rows, each extended by the rows that the last
cover missed. On one-dimensional data that ends in a few rounds."""
MIN_SWEEP_EDGES = 50_000
"""On a larger graph, sweeps lead to about as small a cover as the messages do, and sooner. On
100,000 rows it is a few per cent smaller."""
MIN_ISOLATED_FRACTION = 0.25
"""If this fraction of a graph's rows are isolated, the others are copied to a smaller graph."""
UNLISTED_COVER_EFFORT = 25
"""For the perturbations that shrink a cover whose edges are not listed."""
REDUCTION_WORK_PER_EDGE = 40
"""Enough to finish a chain or a line, and to give up soon on what the reductions cannot settle."""
COVERING_WORK_PER_ROW, MAX_COVERING_WORK = 15_000, 5e8
"""About as long as the rest of the job takes."""
SMALL_COVER, SMALL_COVER_EFFORT = 5000, 3
"""On so few rows one exemplar too many can be over 1%, and a longer search takes a fraction of a
second. Rows are reduced too, which often halves them."""
ROWS_PER_LIVE_ROW = 3
"""Where reductions leave less than one row in this many, that search is shorter in proportion."""
TARGET_COVER_EFFORT, LARGE_TARGET_COVER_EFFORT = 80, 8
"""The effort for a cover of a given count, without which the job fails. After the sweeps, a longer
search gains little."""

# Outliers

MAX_OUTLIER_MESSAGE_EDGES = 300_000
"""Every row has an edge to the outlier facility, so few messages can be pruned, and on more edges
they would take longer than the local search."""
GREEDY_EFFORT = 8
"""Without their proposal, the search at given costs is as long as that for a count."""
MIN_OUTLIER_CORESET_SIZE = 1200
"""A coreset of this size has few edges even if all its pairs are permitted."""
COVERAGE_EFFORT = 16
"""Coverage has many local optima, and perturbations are cheap once equivalent rows are merged."""

# Many rows against candidates

INITIAL_SAMPLE_EDGES = 500_000
"""Edges in the first sample, whose exemplars need only be approximate."""
EDGE_EXEMPLAR_RANK, SAMPLED_STALLS = 3, 2
"""With edges as far as its third exemplar, a row can lose two. Each round has a new sample, so one
small gain may be sampling noise."""
MAX_NEW_CRITICAL_ROWS, NEW_CRITICAL_STALL = 300, 0.25
"""Up to this many uncovered rows become critical. A round that adds some counts as this fraction of
a stall, since the next has a better sample."""

# Many points

CORESET_ROWS_PER_CLUSTER, MIN_CORESET_SIZE = 25, 3000
"""Enough to locate a cluster within a few per cent of its best loss."""
MIN_START_CLUSTER_SIZE = 7
"""The initial clustering that finds each row's neighbours starts from clusters of at least this
many rows, so that a few clusters hold a row's neighbourhood."""
MARGINAL_CLUSTERS, OFFSET_PER_MARGINAL_GAIN = 0.9, 0.5
"""The cost offset for a count is about half the removal loss of the least useful tenth of its
exemplars, because the others would move to compensate for one that closed."""
NEAR_CLUSTERS_PER_DIMENSION, MAX_NEAR_CLUSTERS = 3, 16
"""A row has edges to candidates of this many clusters. More dimensions bring more neighbours."""
MIN_RECALL, EXACT_NEIGHBORS, MAX_EXACT_TERMS = 0.7, 32, 1.5e12
"""If those clusters hold a smaller fraction of a row's true neighbors, this many are found on all
pairs, if that takes at most about 20 seconds. Each tenth that is missed loses about 0.1%."""
INITIAL_ROWS_PER_CLUSTER, INITIAL_SAMPLE_SIZE, MAX_SAMPLE_FRACTION = 100, 6000, 0.6
"""A sample of q rows misplaces a cluster by about 1 / q of its loss, enough for early rounds."""
SAMPLE_GROWTH_GAIN, SAMPLE_GROWTH = 5e-3, 3
"""Once a round gains less than this fraction of the loss, sampling error dominates."""
ROWS_PER_DIMENSION, MAX_ROWS_PER_CLUSTER, MIN_FINAL_SAMPLE_SIZE = 60, 600, 40_000
"""A sample grows until it has this many rows per cluster, and this many in total."""
MIN_ROUND_GAIN, MAX_ROUNDS, MAX_RECENTERING_ROUNDS = 3e-4, 30, 20
"""A round that gains a smaller fraction of the loss is a stall, which ends the search."""
CHEAP_ROUND, CHEAP_STALLS = 1e6, 3
"""Rounds of up to this many rows times (16 + columns) take about 0.1 s, and get more tries."""
ROUND_WORK_PER_ROW, MIN_ROUND_WORK, ROUND_PERTURBATIONS = 2000, 1e8, 400
"""For a round's perturbations: about as much as its descent takes, and at least about 0.05 s."""
NEAR_THRESHOLD_FRACTION, UNCOVERED_WEIGHT, COVERING_STALLS = 0.8, 10, 3
"""Under a threshold: rows beyond this fraction of it are in every sample; an uncovered row gets
this extra weight in choosing candidates; and a cover is final after this many stalled rounds."""
MAX_DISJOINT_ROWS = 2000
"""The maximum number of rows whose pairs are compared for a lower bound on a cover."""
COMPONENTS, RANDOM_PROJECTIONS = 128, 64
"""The principal components and random projections that very wide rows are compressed to."""
MAX_DISTORTION = 5e-3
"""If those columns misassign rows by more than this fraction of the loss, the search continues on
all columns. The exemplars that they give fall short by about half as much."""
