"""Summaries, and combinations of fits."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from dask.tokenize import tokenize
from engine_helpers import STATUS, collect_row_indices, run_index_passes

from daskcluster.data import Dataset
from daskcluster.engine import (
    ConcatSummary,
    Pass,
    ResourceEstimate,
    SumSummary,
    add_fields,
    open_runner,
    run_in_lockstep,
    run_single_pass,
)
from daskcluster.runtime import ProgressStatus


class TupleTotals(NamedTuple):
    n_rows: int
    sums: np.ndarray


@dataclass(frozen=True)
class DataclassTotals:
    n_rows: int
    sums: np.ndarray


@pytest.mark.parametrize("totals_class", [TupleTotals, DataclassTotals])
def test_add_fields_returns_sums_and_keeps_operands(totals_class):
    left = totals_class(1, np.array([1.0, 2.0]))
    total = add_fields(left, totals_class(2, np.array([10.0, 20.0])))
    assert type(total) is totals_class
    assert total.n_rows == 3
    assert total.sums.tolist() == [11, 22]
    assert left.sums.tolist() == [1, 2]


def test_sum_summary_merge_adds_corresponding_parts():
    count, sums = SumSummary([1, np.ones(2)]).merge(SumSummary([2, np.arange(2)])).parts
    assert count == 3
    assert sums.tolist() == [1, 2]


def test_concat_summary_merge_keeps_row_order():
    (values,) = ConcatSummary([np.array([5, 6])]).merge(ConcatSummary([np.array([1])])).parts
    assert values.tolist() == [5, 6, 1]


def test_pass_token_depends_on_arguments_but_not_on_status():
    token = tokenize(Pass(collect_row_indices, np.arange(3), status=STATUS))
    assert token == tokenize(Pass(collect_row_indices, np.arange(3), status=ProgressStatus("New")))
    assert token != tokenize(Pass(collect_row_indices, np.arange(4), status=STATUS))


def test_run_in_lockstep_nested_fits_take_the_passes_of_the_longest():
    inner_fit = run_in_lockstep([run_index_passes(5), run_index_passes(2)])
    fit = run_in_lockstep([run_index_passes(1), run_index_passes(0), inner_fit])
    with open_runner(Dataset.from_array(np.eye(3)), ResourceEstimate()) as runner:
        results = runner.run_fit(fit)
    indices = [0, 1, 2]
    assert results == [(1, indices), (0, None), [(5, indices), (2, indices)]]
    assert runner.n_passes == 5


def test_run_in_lockstep_single_pass_is_not_fused():
    data_pass = Pass(collect_row_indices, status=STATUS)
    assert next(run_in_lockstep([run_index_passes(0), run_single_pass(data_pass)])) is data_pass


def test_run_in_lockstep_one_pass_with_side_effects_marks_the_fused_pass():
    writing_pass = Pass(collect_row_indices, status=STATUS, has_side_effects=True)
    fit = run_in_lockstep([run_index_passes(1), run_single_pass(writing_pass)])
    assert next(fit).has_side_effects
