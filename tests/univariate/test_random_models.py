import pytest
from random_models import KINDS, solve


@pytest.mark.parametrize("seed", range(3 * len(KINDS)))
def test_a_random_model_has_its_answers_within_their_errors(seed, tmp_path, monkeypatch):
    monkeypatch.setenv("ESTCLI_DEBUG", "1")
    spec, results = solve(seed, tmp_path)
    assert {command: misses for command, (_, misses) in results.items() if misses} == {}, spec
