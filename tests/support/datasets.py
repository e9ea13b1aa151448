"""Public data sets from the optional `shared` directory next to the checkout."""

import pandas as pd

from tests.support.shared import SHARED


def find_dataset(name):
    return next(SHARED.glob(f"data/*/{name}.csv*"), None)


def load_dataset(name):
    """Return a data set's features, and its class codes or None.

    Categories are one-hot encoded, and columns with missing values are dropped.
    """
    table = pd.read_csv(find_dataset(name), keep_default_na=False, na_values=[""])
    classes = pd.factorize(table.pop("class"))[0] if "class" in table else None
    return pd.get_dummies(table.dropna(axis=1)).to_numpy(float).copy(order="C"), classes
