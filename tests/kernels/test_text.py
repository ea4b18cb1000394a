"""The scan of whitespace-separated text, against Python's `str.split`."""

from hypothesis import given
from hypothesis import strategies as st

from daskcluster.io.readers.tables.text_file import separate_by_single_spaces


@given(st.lists(st.text("ab \t", max_size=40), min_size=1, max_size=5), st.sampled_from("\n\r"))
def test_separate_by_single_spaces_equals_split_and_join(lines, line_end):
    expected = line_end.join(" ".join(line.split()) for line in lines)
    assert bytes(separate_by_single_spaces(line_end.join(lines).encode())) == expected.encode()


def test_separate_by_single_spaces_keeps_quoted_whitespace():
    assert bytes(separate_by_single_spaces(b' "a  b"\t 1\n')) == b'"a  b" 1\n'
