"""Figures printed in the papers."""

# Table 4 of the golden-section paper: (preference, clusters, silhouette) for the median
# preference, the golden section and the genetic search.
GOLDEN_SECTION_TABLE = {
    "iris": ((-0.220, 7, 0.478), (-1.035, 3, 0.765), (-1.642, 3, 0.765)),
    "wine": ((-0.567, 13, 0.220), (-1.486, 7, 0.220), (-2.386, 4, 0.295)),
    "glass": ((-0.223, 17, 0.592), (-1.579, 6, 0.603), (-0.195, 3, 0.744)),
    "wholesale": ((-0.039, 37, 0.324), (-1.766, 4, 0.485), (-1.065, 5, 0.505)),
    "spectf": ((-0.516, 16, 0.067), (-4.336, 2, 0.108), (-3.241, 4, 0.132)),
    "ionosphere": ((-17.196, 41, 0.273), (-58.713, 8, 0.190), (-92.472, 5, 0.355)),
    "ecoli": ((-0.340, 17, 0.298), (-1.202, 7, 0.404), (-0.638, 11, 0.421)),
    "synthetic-control": ((-0.299, 42, 0.067), (-1.383, 11, 0.105), (-12.431, 10, 0.375)),
}

# Tables 2 and 3 of the path-based paper: (F-measure, Fowlkes-Mallows) by method, for these sets.
PATH_SETS = ("balance-scale", "synthetic-control", "glass", "mushrooms")
PATH_TABLES = {
    "EM": ((0.5718, 0.4708), (0.5950, 0.5581), (0.5096, 0.4516), (0.6798, 0.6086)),
    "k-means": ((0.5652, 0.4567), (0.6662, 0.6277), (0.5364, 0.4775), (0.7740, 0.7232)),
    "SSC": ((0.5728, 0.4675), (0.5926, 0.5664), (0.4840, 0.3778), (0.7934, 0.6732)),
    "ap": ((0.5518, 0.4294), (0.6350, 0.6015), (0.5598, 0.5606), (0.7616, 0.7105)),
    "path": ((0.5925, 0.6539), (0.6650, 0.6390), (0.5620, 0.5477), (0.7634, 0.7277)),
    "minimax": ((0.5638, 0.5076), (0.6477, 0.5664), (0.4971, 0.3895), None),
    "geodesic": ((0.5829, 0.5173), (0.4192, 0.4750), (0.4248, 0.4912), (0.5781, 0.5198)),
}

# Tables 3 and 4 of the preference and damping paper, on Wine: (clusters, iterations) at the
# minimum and at the median preference, then (clusters, iterations, silhouette).
WINE_TABLES = {
    "ap": ((2, 277), (3, 167), (11, 749, 0.465)),
    "partition": ((2, 111), (3, 157), (3, 639, 0.660)),
    "adaptive": ((3, 2423), (3, 2551), (2, 2551, 0.741)),
}
