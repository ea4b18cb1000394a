"""The options of `daskcluster.open`, and the selection of features by name, index or mask."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from daskcluster.data import FeatureDim, InputSchema
from daskcluster.errors import InputError
from daskcluster.io.readers.identifiers import is_identifier_name

#: The `fitted_schema` of an input that is not opened for a fitted model
NO_FITTED_SCHEMA = InputSchema()

_FORMAT_SPECIFIC_OPTIONS = (
    "features",
    "exclude",
    "feature_dim",
    "select",
    "csv_options",
    "fill_values",
)
_MAX_LISTED_ITEMS = 30


@dataclass(frozen=True)
class ReadOptions:
    """How to interpret an input. See `daskcluster.open` for the options not described here.

    Attributes
    ----------
    skip_missing : bool
        True for `missing="skip"`.
    fitted_schema : InputSchema
        The features of a fitted model. They are the default for `features` and `feature_dim`, if
        the input has names to match them by.
    label_columns : tuple of str
        Columns that contain labels, and are features only if they are requested.
    """

    features: Any = None
    exclude: Any = None
    feature_dim: FeatureDim = None
    feature_weights: Any = None
    select: Mapping[str, Any] | None = None
    skip_missing: bool = False
    csv_options: Mapping[str, Any] | None = None
    fill_values: Literal["missing", "data"] | None = None
    storage_options: dict[str, Any] | None = field(default=None, repr=False)
    fitted_schema: InputSchema = NO_FITTED_SCHEMA
    label_columns: tuple[str, ...] = ()

    @property
    def requested_features(self) -> Any:
        """The value of `features`, or else the fitted names. None means automatic selection."""
        if self.features is not None:
            return self.features
        return self.fitted_schema.used or None

    @property
    def selects_features(self) -> bool:
        """Whether the user chose the features, instead of leaving that to a fit or the default."""
        return not (self.features is None and self.exclude is None and self.feature_dim is None)

    @property
    def fill_value_meaning(self) -> Literal["missing", "data"] | None:
        """The value of `fill_values`, or else that of the fit."""
        return self.fill_values or self.fitted_schema.parsing.fill_values

    @property
    def has_feature_order(self) -> bool:
        """Whether `features` lists names or indices, which have an order, and is not a mask."""
        return self.features is not None and np.asarray(self.features).dtype != np.bool_

    def check_supported(self, input_description: str, *supported_options: str) -> None:
        """Raise `InputError` if a format-specific option other than `supported_options` is set.

        An input that supports `features` also supports `exclude`.
        """
        if "features" in supported_options:
            supported_options += ("exclude",)
        for option in _FORMAT_SPECIFIC_OPTIONS:
            if option not in supported_options and getattr(self, option) is not None:
                raise InputError(f"The option {option} does not apply to {input_description}.")

    def drop_fitted_names(self) -> ReadOptions:
        """Return a copy whose `fitted_schema` has no names to select features by."""
        return replace(self, fitted_schema=replace(self.fitted_schema, used=()))

    def with_fitted_indices(self, n_columns: int) -> ReadOptions:
        """Return a copy for `n_columns` unnamed columns, with the fitted indices as the default."""
        fitted = self.fitted_schema.unnamed_columns
        if self.features is not None or fitted.n_columns != n_columns:
            return self
        return replace(self, features=list(fitted.feature_indices) or None)

    def find_excluded_indices(self, names: Sequence[str] | int, input_name: str) -> set[int]:
        """Return the indices of `exclude`. See `resolve_feature_indices` for the arguments."""
        if self.exclude is None or np.size(self.exclude) == 0:
            return set()
        return set(resolve_feature_indices(self.exclude, names, input_name))

    def select_indices(
        self, features: Any, names: Sequence[str] | int, input_name: str
    ) -> list[int] | None:
        """Return the indices of `features`, by default all, without `exclude`. None means all."""
        excluded_indices = self.find_excluded_indices(names, input_name)
        if features is None and not excluded_indices:
            return None
        if features is None:
            indices = list(range(names if isinstance(names, int) else len(names)))
        else:
            indices = resolve_feature_indices(features, names, input_name)
        if excluded_indices.issuperset(indices):
            raise InputError(f"exclude leaves no feature of {input_name}.")
        return [index for index in indices if index not in excluded_indices]

    def select_features(
        self, names: Sequence[str], get_exclusion_reason: Callable[[str], str], input_name: str
    ) -> InputSchema:
        """Decide which of the columns or variables `names` are features.

        Without `requested_features`, these are all except identifiers, `label_columns`, and names
        for which `get_exclusion_reason` returns a non-empty string. `exclude` is then removed.
        Raise `InputError`, naming `input_name`, if none remains.
        """
        if self.requested_features is None:
            reasons = {
                name: "id" if is_identifier_name(name) else get_exclusion_reason(name)
                for name in names
            }
            label_names = set(map(normalize_name, self.label_columns))
            reasons |= {name: "labels" for name in names if normalize_name(name) in label_names}
            selected = [name for name in names if not reasons[name]]
        else:
            indices = resolve_feature_indices(self.requested_features, names, input_name)
            selected = [names[index] for index in indices]
            reasons = dict.fromkeys(names, "not asked for")
        for index in self.find_excluded_indices(names, input_name):
            reasons[names[index]] = "excluded"
        selected = [name for name in selected if reasons[name] != "excluded"]
        selected_set = set(selected)
        excluded = {name: reasons[name] for name in names if name not in selected_set}
        if not selected:
            raise InputError(
                f"{input_name} has no numeric features. It has {format_exclusions(excluded)}."
            )
        return InputSchema(tuple(selected), excluded)


def resolve_feature_indices(
    features: Any, names: Sequence[str] | int, input_name: str
) -> list[int]:
    """Return the indices of the requested `features`, in the requested order.

    Raise `InputError` if the selection is empty, or a feature is unknown, ambiguous or repeated.

    Parameters
    ----------
    features : str, int or iterable
        Names, indices, or a boolean mask. A name without an exact match is matched regardless of
        case and surrounding whitespace. A boolean Series is matched by its index, unless that
        consists of integers.
    names : sequence of str, or int
        The names of all features of the input, or their number if they have no names.
    input_name : str
        Identifies the input in error messages.
    """
    if isinstance(names, int):
        n_features, names = names, ()
    else:
        n_features = len(names)
    if names and _is_named_mask(features):
        features = features.index[features]
    features = [features] if np.isscalar(features) else list(features)
    if not features:
        raise InputError("features is empty. Select at least one feature.")
    if all(isinstance(feature, bool | np.bool_) for feature in features):
        return _resolve_mask(features, n_features, input_name)
    indices = _resolve_names(features, names, n_features, input_name)
    if len(set(indices)) < len(indices):
        raise InputError(f"A feature is repeated in {format_list(features)}.")
    return indices


def _is_named_mask(features: Any) -> bool:
    """Return whether `features` is a boolean pandas Series that is indexed by names."""
    return (
        getattr(features, "dtype", None) == np.bool_
        and hasattr(features, "iloc")
        and features.index.dtype.kind not in "iu"
    )


def _resolve_mask(mask: list[Any], n_features: int, input_name: str) -> list[int]:
    """Return the indices of the true entries of `mask`."""
    if len(mask) != n_features:
        raise InputError(
            f"The features mask has {len(mask)} entries, but {input_name} has {n_features}."
        )
    if not any(mask):
        raise InputError("The features mask is all False. Select at least one feature.")
    return np.flatnonzero(mask).tolist()


def _resolve_names(
    features: list[Any], names: Sequence[str], n_features: int, input_name: str
) -> list[int]:
    """Return the index of each name or index in `features`.

    If any of `names` is a decimal number, numbers in `features` are matched only as names.
    """
    exact_matches = defaultdict(list)
    normalized_matches = defaultdict(list)
    for index, name in enumerate(names):
        exact_matches[name].append(index)
        normalized_matches[normalize_name(name)].append(index)
    # If any feature is named like a number, then numbers are names and not indices.
    accepts_indices = not any(name.isdecimal() for name in names)

    indices = []
    for feature in features:
        text = str(feature)
        matches = exact_matches.get(text) or normalized_matches.get(normalize_name(text), [])
        if not matches and accepts_indices and text.isdecimal() and int(feature) < n_features:
            matches = [int(feature)]
        if len(matches) != 1:
            problem = f"{len(matches)} matches for" if matches else "no"
            available = format_list(names) if names else f"the indices 0 to {n_features - 1}"
            raise InputError(f"{input_name} has {problem} {feature!r}. It has {available}.")
        indices.append(matches[0])
    return indices


def normalize_name(name: str) -> str:
    """Return `name` for comparison regardless of case and surrounding whitespace."""
    return name.strip().casefold()


def format_list(items: Iterable[object], format_item: Callable[[object], str] = repr) -> str:
    """Join `items` with commas for a message, truncating after `_MAX_LISTED_ITEMS`."""
    items = list(items)
    text = ", ".join(map(format_item, items[:_MAX_LISTED_ITEMS]))
    if len(items) > _MAX_LISTED_ITEMS:
        text += f" and {len(items) - _MAX_LISTED_ITEMS:,} more"
    return text


def format_exclusions(reasons: Mapping[str, str]) -> str:
    """Format excluded names for a message, each with its reason in parentheses."""
    entries = (f"{name!r} ({reason})" for name, reason in reasons.items())
    return format_list(entries, str) or "nothing"
