"""Limits of the constrained search. Work is counted, never timed, so results are reproducible."""

LOAD_TOLERANCE = 1e-10
"""Relative tolerance on a load limit, so that 0.1 + 0.2 fits in 0.3."""
SPLIT_TOLERANCE = 1e-6
"""The same for fractional assignments, whose loads carry a linear program's rounding errors."""
MIN_GAIN = 1e-9
"""A smaller relative improvement of the loss is treated as rounding error."""

# Edges

MAX_STORED_LOSSES = 2_000_000
"""Maximum number of (must-link component, candidate) losses that are precomputed."""
MAX_COUNT_FOR_ALL_EDGES, EDGES_PER_COMPONENT = 32, 10
"""Maximum exemplar count at which a component has an edge to each; otherwise its initial edges."""
MAX_EDGES = 8_000_000
"""While rows are unserved, the edges per component are quadrupled, up to this total."""
PENALTY = 100
"""Cost of an unserved component, as a multiple of the maximum loss."""

# Assignment

MIN_INITIAL_MOVES, MOVES_PER_CLUSTER, MOVE_FRACTION = 300, 20, 1 / 12
"""The first assignment program gets the cheapest moves. Their number is the maximum of a
constant, a count per cluster and a fraction of the components."""
STEP_GROWTH, MAX_PRICING_ROUNDS = 5, 30
"""Growth factor of the limit on dual changes between programs, and the maximum program count."""
ROUNDING_MOVES, ROUNDING_MOVES_PER_SPLIT = 200, 10
"""Number of moves available to free capacity for the components that the relaxation split."""
ROUNDING_NODES, ROUNDING_GAP = 50, 2e-4
"""Node limit and relative gap of the integer program that rounds a fractional assignment."""
MAX_SPLITS_AT_BASE_GAP, GAP_PER_SPLIT = 12, 0.05
"""Each split component beyond `MAX_SPLITS_AT_BASE_GAP` adds `GAP_PER_SPLIT` times the mean
component loss to the gap, since HiGHS takes far longer to prove such a solution optimal than to
find it."""

# Moves of the exemplars

NEARBY_CANDIDATES = 4
"""Number of nearest candidates considered for a row that is not a candidate."""
CENTRAL_CANDIDATES, OTHER_CANDIDATES = 10, 10
"""Size of a cluster's candidate list: its most central candidates, and more distant ones."""
MIN_MEDIAN_DISTANCE = 0.05
"""Minimum distance in the geometric median's weights, as a fraction of the mean distance."""
MIN_EVALUATED, EVALUATED_PER_CLUSTER, EDGES_TO_EVALUATED = 150, 3, 24
"""Closed candidates evaluated per round (minimum, and per cluster), and edges per component."""
PAIRING_SHIFT = 3
"""Maximum rank difference between the candidate to open and the exemplar to close in a swap."""
RANDOM_WALK_ROUNDS, RANDOM_WALK_CHOICES = 12, 3
"""Rounds of a random walk, and the number of best candidates among which each exemplar moves.
The walk escapes local optima that arise because exemplars are restricted to rows."""
MAX_RECENTERING_ROUNDS, MIN_RECENTERING_GAIN = 40, 2e-5
"""Maximum recentring rounds, and the relative gain below which recentring stops."""
MAX_DEFICIT_RATIO = 5
"""A trial is abandoned once its deficit exceeds this multiple of its last round's gain."""
MAX_FAILED_TRIALS, MAX_FAILED_INTEGRAL_TRIALS = 30, 16
"""Maximum consecutive failed trials, with fractional and with integral assignments."""
MIN_TRIAL_GAIN = 5e-4
"""A trial with a smaller relative gain is accepted, but counts as failed."""
CLUSTERS_PER_MOVE = 16
"""Clusters per simultaneous move in the first trial."""
INFEASIBLE_WORK_FACTOR = 3
"""Multiplier of the work budget while a constraint is violated."""
WORK, WORK_PER_COMPONENT = 100e6, 3000
"""Work budget of a search: base, and per component. One unit is about one edge evaluation."""
WORK_PER_CLUSTER = 400_000
"""Additional work budget per cluster."""
WORK_PER_ROW = 50
"""Work charged per row and assignment, for recentring and computing the cost."""
CORESET_PER_CLUSTER, MIN_CORESET_SIZE, MIN_CORESET_REDUCTION = 75, 1500, 3
"""Coreset size (per cluster, and minimum), and the minimum reduction factor for using one."""
RESTARTS, RESTART_WORK_FACTOR, RANDOM_WALK_STARTS = 16, 2, 6
"""On the coreset: the number of random restarts, their work budget as a multiple of a search's,
and the number of best results that continue."""
CORESET_GAP, MAX_CORESET_SOLUTIONS = 0.008, 4
"""Up to `MAX_CORESET_SOLUTIONS` coreset plans within this relative gap of the best are tried on all
rows."""
CANDIDATES_PER_CORESET_ROW = 16
"""Candidates kept per coreset row, so that an exemplar can move by small steps."""

# The bound

MAX_BOUND_ITERATIONS = 400
"""Limit on the subgradient steps of the capacitated bound."""

# Exact programs

MAX_EXACT_EDGES, EXACT_NODES = 1700, 2000
"""Maximum permitted pairs for solving a whole job with HiGHS, and its node limit."""
MAX_CUT_ROUNDS = 30
"""Maximum solves of one program, each with cuts for the load limits that the last violated."""
MAX_FALLBACK_EDGES, FALLBACK_NODES = 40_000, 200
"""The limits that replace `MAX_EXACT_EDGES` and `EXACT_NODES` if the search ends infeasible."""
REGION_COMPONENTS, REGION_NODES, SMALL_CLUSTER = 120, 500, 20
"""A region's component count and node limit, and the largest feasible cluster that seeds one."""
REGION_WORK_FRACTION = 0.5
"""Work budget of the regions, as a fraction of a search's."""
MAX_UNFILTERED_EDGES = 400
"""Above this edge count, a region's linear relaxation first selects its candidates."""
ALTERNATIVES_PER_CLUSTER = 1
"""Additional candidates per cluster, taken from those that scored best during the search."""
RELAXED_EDGE_FACTOR, REGION_EDGE_FACTOR, MAX_REGION_EDGES = 3, 2.5, 12
"""Edges per component, in multiples of the candidates per cluster: in the relaxation, and in the
integer program, where `MAX_REGION_EDGES` is the maximum."""
