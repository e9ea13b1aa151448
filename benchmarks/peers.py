"""Other implementations, run in process with textbook mode's settings."""

import naffprop
import numpy as np
from sklearn import cluster

from benchmarks.harness import time_call

TEXTBOOK_SETTINGS = {"damping": 0.9, "max_iter": 1000, "convergence_iter": 100, "random_state": 0}


def time_scikit_learn(data, **settings):
    return time_call(lambda: cluster.AffinityPropagation(**TEXTBOOK_SETTINGS | settings).fit(data))


def time_naffprop(data, **settings):
    data = data.astype(np.float32)
    return time_call(lambda: naffprop.AffinityPropagation(**TEXTBOOK_SETTINGS | settings).fit(data))
