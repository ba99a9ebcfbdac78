import json
import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from estcli.batch.answer_key import passes_among
from estcli.batch.folders import find_specs
from estcli.batch.perform import Performer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers inherit a test's patches only when forked")


@pytest.fixture
def folder(write_spec, first, tmp_path):
    for y in range(1, 13):
        write_spec(first.replace("y: 3", f"y: {y}"), f"specs/{y // 5}/{y:02}.{'yml' if y % 2 else 'yaml'}")
    return tmp_path / "specs"


@pytest.fixture
def hung(folder):
    """A spec that never arrives: a pipe that no one writes to. It comes third."""
    os.mkfifo(path := folder / "0" / "02b.yaml")
    return path


def outcomes(output):
    return [json.loads(line) for line in output.splitlines()]


def test_folders_are_searched_in_order_past_hidden_files_and_loops(folder, write_spec, monkeypatch):
    monkeypatch.setattr("estcli.batch.folders.PAGE", 2)
    write_spec("on: push", "specs/.github/ci.yml")
    (folder / "1" / "loop").symlink_to(folder)
    assert [int(Path(path).stem) for path in find_specs([str(folder)])] == list(range(1, 13))


@pytest.mark.parametrize("count", [1, 5, 20])
def test_shards_cover_every_spec_once(folder, count):
    shards = [path for i in range(count) for path in find_specs([str(folder)], (i + 1, count))]
    assert sorted(shards) == list(find_specs([str(folder)]))


def test_an_empty_shard_passes(cli, folder):
    assert cli("check", folder, "--shard", "20/20").exit_code == 0


def test_results_do_not_depend_on_the_workers(cli, folder):
    here = "".join(cli("mmse", path, "--format", "json").stdout for path in find_specs([str(folder)]))
    assert [cli("mmse", folder, "--format", "json", "--jobs", jobs).stdout for jobs in (1, 3)] == [here, here]
    means = [outcome["estimates"]["x"]["value"] for outcome in outcomes(here)]
    assert means == pytest.approx([3 / (y + 3) for y in range(1, 13)])


def test_a_dead_worker_and_a_hung_spec_cost_one_result_each(cli, folder, hung, monkeypatch):
    perform = Performer.perform

    def deadly(self, task):
        if task.path.endswith("07.yml"):
            os.kill(os.getpid(), signal.SIGKILL)
        return perform(self, task)

    monkeypatch.setattr(Performer, "perform", deadly)
    result = cli("map", folder, "--format", "json", "--jobs", 2, "--timeout", 2)
    lost = {Path(o["spec"]).name: o["message"] for o in outcomes(result.stdout) if o["status"] != "ok"}
    assert (len(outcomes(result.stdout)), list(lost), result.exit_code) == (13, ["02b.yaml", "07.yml"], 4)
    assert "timeout" in lost["02b.yaml"] and "died" in lost["07.yml"]


@pytest.mark.parametrize("shortest_alarm", [0, 60], ids=["in this process", "in a worker"])
def test_one_spec_times_out(cli, hung, monkeypatch, shortest_alarm):
    monkeypatch.setattr("estcli.batch.schedule.SHORTEST_ALARM", shortest_alarm)
    result = cli("map", hung, "--format", "json", "--timeout", 0.05)
    assert (json.loads(result.stdout)["status"], result.exit_code) == ("not_converged", 4)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_leaves_no_process_behind(start, folder, hung, stop):
    process = start("map", folder, "--format", "json", "--jobs", 2)
    assert json.loads(process.stdout.readline())["status"] == "ok"
    os.killpg(process.pid, stop)
    assert (process.communicate()[1], process.returncode) == (b"Interrupted.\n", 128 + stop)
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)


def test_long_work_shows_progress_in_a_terminal_and_then_erases_it(start, hung):
    terminal, stderr = pty.openpty()
    process = start("map", hung, "--format", "json", stderr=stderr, env={"TERM": "xterm"})
    os.close(stderr)
    shown = os.read(terminal, 10_000)
    process.send_signal(signal.SIGINT)
    with suppress(OSError):
        while more := os.read(terminal, 10_000):
            shown += more
    os.close(terminal)
    assert shown.startswith(b"\r\x1b[Kmap ") and shown.endswith(b"\r\x1b[KInterrupted.\r\n")


def test_ctrl_c_at_a_terminal_does_not_wait_for_a_long_call():
    """The call is one that, like LAPACK's, lets other threads run and never looks for signals."""
    script = """
import hashlib
from estcli.cli.signals import impatience
with impatience(lambda: None):
    print(flush=True)
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)
"""
    terminal, stderr = pty.openpty()
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=stderr) as process:
        try:
            process.stdout.readline()
            time.sleep(0.2)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130 and os.read(terminal, 100) == b"Interrupted.\r\n"
        finally:
            process.kill()
            os.close(terminal)
            os.close(stderr)


def answer_key(write_spec, first, count):
    """Specs that differ in y alone. One in five expects a wrong seventh digit, and two have a spike as their mode."""
    spike = "mixture: [{weight: 0.999, pdf: 2*x, support: [0, 1]}, {weight: 0.001, dist: 'normal(0.9, sd=1e-9)'}]"
    paths = []
    for y in range(3, count + 3):
        spec = first.replace("y: 3", f"y: {y}")
        spec = spec.replace("pdf: 2*x, support: [0, 1]", spike) if y in (4, 7) else spec
        mean = 3 / (y + 3) * (1 + 2e-6 * (y % 5 == 0))
        expect = f"expect: {{map: {{x: 2/{y + 1}}}, ml: {{x: 1/{y}}}, mmse: {{x: {mean}}}}}"
        paths.append(str(write_spec(spec + expect, f"key/{y:03}.yaml")))
    return paths


def test_similar_specs_pass_together_only_when_they_are_right(write_spec, first, monkeypatch):
    monkeypatch.setenv("ESTCLI_DEBUG", "1")
    passed = [verdict is not None for verdict in passes_among(answer_key(write_spec, first, 13))]
    assert passed == [y % 5 != 0 and y not in (4, 7) for y in range(3, 16)]


def test_verdicts_are_the_same_together_and_alone(cli, write_spec, first, tmp_path):
    alone = "".join(cli("check", path, "--format", "json").stdout for path in answer_key(write_spec, first, 36))
    assert cli("check", tmp_path / "key", "--format", "json").stdout == alone


def test_a_worker_that_dies_among_similar_specs_costs_no_result(cli, write_spec, first, tmp_path, monkeypatch):
    for i in range(34):
        write_spec(first + "expect: {map: {x: 1/2}}", f"key/{i}.yaml")
    monkeypatch.setattr("estcli.batch.answer_key.passes_among", lambda _: os.kill(os.getpid(), signal.SIGKILL))
    assert "34 passed" in cli("check", tmp_path / "key").stdout
