import json
import re

import pytest

from estcli.cli.commands import estcli
from estcli.cli.examples import examples
from estcli.spec.reader import read_spec


@pytest.mark.parametrize("command", ["", *estcli.commands])
def test_each_help_has_an_example_that_works(cli, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = cli(*command.split(), "--help").stdout.partition("Example:")[2].partition("\n\n")[0]
    assert f"estcli {command}" in example
    for call in re.findall(r"estcli ([^>)\n]+)", example):
        assert cli(*call.split()).exit_code == 0, call


def test_version_schema_and_completion(cli):
    assert cli("--version").stdout.startswith("estcli 0.")
    assert "prior" in json.loads(cli("schema").stdout)["properties"]
    assert "_ESTCLI_COMPLETE=zsh_complete" in cli("completion", "zsh").stdout


def test_completion_offers_options(start):
    words = {"_ESTCLI_COMPLETE": "bash_complete", "COMP_WORDS": "estcli lrt --alp", "COMP_CWORD": "2"}
    assert start(env=words).communicate()[0] == b"plain,--alpha\n"


def test_new_lists_every_example_under_a_name_of_its_own(cli):
    words, names = cli("new").stdout.split(), [path.stem for path in examples()]
    assert "first-success" in names and set(names) <= set(words) and len(set(names)) == len(names)


def test_new_copies_each_example_with_its_data(cli, tmp_path):
    for example in examples():
        assert cli("new", example.stem, f"{tmp_path / example.stem}/").exit_code == 0
        spec = read_spec(tmp_path / example.stem / example.name)
        assert spec.data.names == read_spec(example).data.names


def test_new_never_overwrites(cli, write_spec):
    path = write_spec("mine", "first-success.yaml")
    assert (cli("new", "first-success", path.parent).exit_code, path.read_text()) == (2, "mine")
    assert "`first-success`" in cli("new", "first-sucess").stderr


def test_distributions_come_from_the_families(cli):
    assert "normal(mean, sd|var|precision)" in cli("distributions").stdout
    page = cli("distributions", "pareto").stdout
    assert all(part in page for part in ("pareto(shape, minimum)", "above 0", "y >= minimum", "density"))
    assert "`normal`" in cli("distributions", "gaussian").stderr
