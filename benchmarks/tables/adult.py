"""ERM at its defaults beside scikit-learn on Adult: the same training rows, and all of adult.test. Needs SMERL_DATA."""

import os
import tempfile
from pathlib import Path

import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import smerl
from smerl.classifiers.data.request import DataRequest
from smerl.classifiers.data.table import Table
from smerl.harness.report.statistics import estimate

FLAGS = {"header": False, "label": "c15", "rename": {"<=50K.": "<=50K", ">50K.": ">50K"}}
NUMBERS, CATEGORIES, SEEDS = [0, 2, 4, 10, 11, 12], [1, 3, 5, 6, 7, 8, 9, 13], range(5)


def cells(table: Table) -> np.ndarray:
    columns = (table.spellings(f"c{n}") for n in range(1, 15))
    return np.column_stack([np.array([*values, "?"], object)[codes] for codes, values in columns])


def main() -> None:
    folder = Path(os.environ["SMERL_DATA"], "adult")
    train = DataRequest(folder / "adult.data", FLAGS).load()[0].train
    ours = []
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as out:
            ours.append(smerl.train("erm", data=folder / "adult.data", out=out, seed=seed, progress=False, **FLAGS))
    test = ours[0].reader().labelled(folder / "adult.test")
    found = {"smerl erm": [heads.probabilities(test.inputs)[0].argmax(1) for heads in ours]}
    for name, models in {
        "logistic regression": [LogisticRegression(max_iter=1000)],
        "gradient boosting": [HistGradientBoostingClassifier(random_state=seed) for seed in SEEDS],
    }.items():
        one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        columns = make_column_transformer((StandardScaler(), NUMBERS), (one_hot, CATEGORIES))
        fitted = (make_pipeline(columns, model).fit(cells(train.inputs), train.labels.codes) for model in models)
        found[name] = [pipeline.predict(cells(test.inputs)) for pipeline in fitted]
    for name, predictions in found.items():
        print(f"{name:20} {estimate([100 * np.mean(own == test.labels.codes) for own in predictions])}")


if __name__ == "__main__":
    main()
