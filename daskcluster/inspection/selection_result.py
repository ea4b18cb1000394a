"""The result of `select_k`, and the rules that choose a number of clusters from its scores."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskcluster._formatting import TableContent, TabularResult

#: The display name of each column that can be a `Selection.criterion`.
CRITERION_TITLES = {"bic": "BIC", "calinski_harabasz": "Calinski-Harabasz score"}


@dataclass(frozen=True, repr=False, eq=False)
class Selection(TabularResult):
    """The scores and the fitted model of each number of clusters k.

    Attributes
    ----------
    scores : dict of ndarray of shape (n_ks,)
        The columns that `select_k` lists, in ascending order of k. `selection["inertia"]` is
        short for `selection.scores["inertia"]`.
    models : dict
        The model of each k, fitted without the held-out rows. The models have no `labels_`.
    n_passes : int
        The number of passes over the input, for all fits together.
    seed : int
        The seed of the sample, the holdout and the initializations.
    """

    scores: dict[str, np.ndarray]
    models: dict[int, Any]
    n_passes: int
    seed: int

    def __getitem__(self, column: str) -> np.ndarray:
        return self.scores[column]

    @property
    def criterion(self) -> str:
        """The column that determines `best_k`: "bic" for a mixture, else "calinski_harabasz"."""
        return "bic" if "bic" in self.scores else "calinski_harabasz"

    @property
    def best_k(self) -> int:
        """The k with the highest Calinski-Harabasz score, or for a mixture the lowest BIC."""
        scores = -self["bic"] if self.criterion == "bic" else self[self.criterion]
        best_index = np.where(np.isnan(scores), -np.inf, scores).argmax()
        return int(self["k"][best_index])

    @property
    def best_model(self) -> Any:
        """The model of `best_k`."""
        return self.models[self.best_k]

    @property
    def elbow_k(self) -> int | None:
        """The k whose log inertia is farthest below the line through the first and last k's.

        It is None if no k is below that line. If any inertia is 0, it is the first such k.
        """
        ks = self["k"]
        inertias = self["inertia"]
        if not inertias.all():
            return int(ks[inertias.argmin()])
        log_inertias = np.log(inertias)
        chord = np.interp(ks, ks[[0, -1]], log_inertias[[0, -1]])
        distances_below_chord = chord - log_inertias
        if distances_below_chord.max() > 0:
            return int(ks[distances_below_chord.argmax()])
        return None

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON-compatible data, with None for scores that are not finite."""
        return {
            "best_k": self.best_k,
            "criterion": self.criterion,
            "elbow_k": self.elbow_k,
            "scores": [
                {name: value if math.isfinite(value) else None for name, value in row.items()}
                for row in self._get_score_rows()
            ],
            "n_passes": self.n_passes,
            "seed": self.seed,
        }

    def _get_score_rows(self) -> list[dict[str, Any]]:
        """Return the scores of each k as Python numbers, by column name."""
        rows = zip(*(column.tolist() for column in self.scores.values()), strict=True)
        return [dict(zip(self.scores, row, strict=True)) for row in rows]

    def _make_table(self, max_rows: int) -> TableContent:
        """Return a row for every k, whatever `max_rows` is, so that the best one is shown."""
        chosen_ks = {"best": self.best_k, "elbow": self.elbow_k}
        rows = self._get_score_rows()
        for row in rows:
            row[""] = ", ".join(name for name, k in chosen_ks.items() if k == row["k"])
        caption = f"The best k by the {CRITERION_TITLES[self.criterion]} is {self.best_k}."
        if len(rows) > 1 and self.best_k == self["k"][-1]:
            caption += " It is the largest candidate, so try larger values too."
        return TableContent(rows, caption)
