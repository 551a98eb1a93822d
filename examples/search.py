"""A hyperparameter search keeps the History of each trial. A History refers to its model, so every model stays.

leakcheck report examples/search.py
leakcheck report examples/search.py --fixed
"""

import sys

import keras
import numpy as np


class Search:
    def __init__(self, keeps_numbers_only):
        self.keeps_numbers_only = keeps_numbers_only
        self.histories = []

    def trial(self, learning_rate):
        model = keras.Sequential([keras.Input((512,)), keras.layers.Dense(512)])
        model.compile(keras.optimizers.SGD(learning_rate), "mse", run_eagerly=True)
        history = model.fit(np.ones((8, 512)), np.ones((8, 512)), verbose=0)
        self.histories.append(history.history if self.keeps_numbers_only else history)
        keras.backend.clear_session(free_memory=False)


if __name__ == "__main__":
    search = Search(keeps_numbers_only="--fixed" in sys.argv)
    for rate in np.geomspace(1e-4, 1e-1, 20):
        search.trial(float(rate))
