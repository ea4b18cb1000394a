"""The options that add preprocessing steps before an estimator."""

from dataclasses import dataclass
from typing import Any

import click

import daskcluster as dc
from daskcluster.cli.common import make_option_group
from daskcluster.cli.estimator_options import UnionParamType
from daskcluster.errors import InputError


@dataclass(frozen=True)
class PipelineOptions:
    """The values of `--standardize` and `--pca`."""

    standardize: bool
    pca: float | None

    def build_model(self, estimator: Any) -> Any:
        """Return a pipeline of the requested steps and `estimator`, or `estimator` if none.

        Raise a usage error if the steps would precede the haversine metric.
        """
        from daskcluster.pipeline import check_step_compatibility

        steps: list[tuple[str, Any]] = []
        if self.standardize:
            steps.append(("standardize", dc.StandardScaler()))
        if self.pca is not None:
            random_state = getattr(estimator, "random_state", 0)
            steps.append(("pca", dc.PCA(self.pca, random_state=random_state)))
        if not steps:
            return estimator
        pipeline = dc.Pipeline([*steps, ("model", estimator)])
        try:
            check_step_compatibility(pipeline)
        except InputError as error:
            raise click.UsageError(f"{error} It comes from --standardize or --pca.") from None
        return pipeline


_OPTIONS = (
    click.option(
        "--standardize", is_flag=True, help="First scale each feature to mean 0 and variance 1."
    ),
    click.option(
        "--pca",
        type=UnionParamType(number_types=(int, float)),
        help="First reduce to this many principal components, or this fraction of the variance.",
    ),
)

#: Adds the options to a command, which receives them as the argument `pipeline_options`.
add_pipeline_options = make_option_group("pipeline_options", PipelineOptions, _OPTIONS)
