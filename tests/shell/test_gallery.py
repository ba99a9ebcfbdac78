"""Every example in specs/ gives what it expects."""

import pytest

from estcli.cli.examples import examples


@pytest.mark.parametrize("path", examples(), ids=lambda path: path.stem)
def test_example(cli, path):
    result = cli("check", path)
    assert result.exit_code == 0, result.output
    assert "(0 values compared)" not in result.stdout
