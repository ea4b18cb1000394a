"""CSV files whose header, title or notation has two plausible meanings."""

import numpy as np
import pytest
from table_samples import read_all_rows, write_file

import daskcluster as dc
from daskcluster.errors import InputError

pytestmark = pytest.mark.usefixtures("tmp_cwd")


@pytest.mark.parametrize(
    "text",
    [
        "sample,400,450,500\na,0.1,0.2,0.3\nb,0.4,0.1,0.2\n",
        "sample,443,490,665\na,0.1,0.2,0.3\nb,0.4,0.1,0.2\n",
        "sample,400.5,401,401.5\na,0.1,0.7,0.3\nb,0.4,0.1,0.2\n",
        "400,450,500\n17,3,90\n4,8,1\n",
        "a,NA\nb,2.5\nc,4.5\n",
    ],
)
def test_open_ambiguous_first_line_raises_and_both_remedies_work(text):
    path = write_file(text)
    with pytest.raises(InputError, match="Pass --header or --no-header"):
        dc.open(path)
    assert dc.open(path, csv_options={"header": True}).n_rows == 2
    assert dc.open(path, csv_options={"header": False}, missing="skip").n_rows == 3


@pytest.mark.parametrize(
    ("text", "n_rows"),
    [
        ("1,2,3\n4,5,6\n7,8,9\n", 3),
        ("a,1,5\nb,7,2\n", 2),
        ("a,NA,1.5\nb,2.5,3.5\nc,4.5,5.5\n", 3),
        ("True,False\nFalse,False\n", 2),
        ("0.5,1.5\n2.5,3.5\n", 2),
        ("Station,42\nname,x,y\na,1.5,2.5\nb,3.5,4.5\n", 2),
        ("name,mass,2020\na,1.5,2.5\nb,3.5,4.5\n", 2),
    ],
)
def test_open_ordinary_first_lines_need_no_option(text, n_rows):
    assert dc.open(write_file(text), missing="skip").n_rows == n_rows


@pytest.mark.parametrize("first_lines", ["site,x,y\na,1.1,1.2\n", "site,x\na,1.1\n"])
def test_open_rows_above_a_wider_header_are_not_skipped_as_a_title(first_lines):
    path = write_file(first_lines + "site,x,y,z\n" + "b,1.5,2.5,3.5\n" * 20)
    with pytest.raises(InputError, match="pass --skip-rows 2"):
        dc.open(path)
    assert dc.open(path, csv_options={"skip_rows": 2}).shape == (20, 3)


@pytest.mark.parametrize("separator", [";", "\t"])
def test_open_points_that_may_separate_thousands_raise_and_both_remedies_work(separator):
    path = write_file("sales;age\n950;30\n1.200;40\n".replace(";", separator))
    with pytest.raises(InputError, match=r"such as 1\.200.*--thousands \. --decimal ,"):
        dc.open(path)
    assert read_all_rows(path, csv_options={"thousands": ".", "decimal": ","})[1, 0] == 1200
    assert read_all_rows(path, csv_options={"decimal": "."})[1, 0] == 1.2


@pytest.mark.parametrize("text", ["a;b\n1.200;0.500\n950;3\n", "a,b\n1.200,4\n950,3\n"])
def test_open_points_that_must_separate_decimals_need_no_option(text):
    np.testing.assert_array_equal(read_all_rows(write_file(text))[:, 0], [1.2, 950])
