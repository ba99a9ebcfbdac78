"""The whole-array reader of decimals gives what `float` gives, to the bit, or leaves the block to another."""

import numpy as np
import pytest

from estcli.spec.files.decimals import read_decimals
from estcli.spec.files.records import NONE, occurrences

PLAIN = "1.5,2\n" * 8


def random_cells(count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        digits = "".join(map(str, rng.integers(10, size=rng.integers(1, 18))))
        cut = rng.integers(len(digits) + 1)
        cell = rng.choice(["", "-"]) + digits[:cut] + rng.choice(["", "."]) + digits[cut:]
        yield cell if rng.random() < 0.95 else rng.choice(["1e-5", "+2.5", " 3 ", "-inf", "-0", "-1.25E+300"])


@pytest.mark.parametrize(("separator", "width", "positions"), [(NONE, 1, [0]), (",", 3, [0, 1, 2]), ("\t", 4, [3, 0])])
def test_values_are_those_of_float(separator, width, positions):
    rows = np.array(list(random_cells(6000))).reshape(-1, width).tolist()
    table = read_decimals("\n".join(map(separator.join, rows)), separator, width, positions)
    assert table.tobytes() == np.array([[float(row[k]) for k in positions] for row in rows]).tobytes()


@pytest.mark.parametrize("last", ["1", "1,2,3", "1\n2,3,4", "\n1,2", "1,", '"1",2', "1,2µ"])
def test_other_rows_are_left(last):
    assert read_decimals(PLAIN + last, ",", 2, [0, 1]) is None


@pytest.mark.parametrize("cell", ["-", ".", "-.", "1.2.3", "1-2", "--1", "1_000", "1 2", " ", "2024-03-01", "1\0"])
def test_a_cell_that_is_no_number_is_refused_only_where_it_is_wanted(cell):
    with pytest.raises(ValueError):
        read_decimals(f"{PLAIN}1,{cell}", ",", 2, [0, 1])
    assert read_decimals(f"{PLAIN}1,{cell}", ",", 2, [0]).ravel().tolist() == [1.5] * 8 + [1]


def test_characters_are_counted_across_blocks():
    text = "µ1.5\n" * 70_000
    assert occurrences("\n", text, 7) == text.count("\n", 7)
