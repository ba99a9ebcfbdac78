"""A bare array whose commas could be separators or decimal marks."""

import pytest

from estcli.errors import Invalid
from estcli.spec.files.formats import read_bare_array

RAW = b"12,5\n7,25\n3,0\n"


def test_it_is_refused_until_the_mark_is_stated():
    with pytest.raises(Invalid, match="decimal"):
        read_bare_array(RAW, "v.txt", None)
    assert read_bare_array(RAW, "v.txt", ",").tolist() == [12.5, 7.25, 3]
    assert read_bare_array(RAW, "v.txt", ".").tolist() == [[12, 5], [7, 25], [3, 0]]


def test_a_matrix_of_digits_is_a_matrix():
    assert read_bare_array(b"1,0\n0,1\n", "v.txt", None).tolist() == [[1, 0], [0, 1]]
