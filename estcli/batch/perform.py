"""One task, from its path to its outcome."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial

from estcli.batch.call import Call, Task
from estcli.batch.groupwise import fit_together, fits_asked
from estcli.batch.idle_options import refuse_idle_data, refuse_idle_names, refuse_idle_options, setting_columns
from estcli.errors import Failure, Invalid, Location, NotConverged
from estcli.options import Options
from estcli.outcome import Outcome, failed, has_results, plain
from estcli.run import Runner, attempt
from estcli.spec.overrides import Setting, with_settings
from estcli.spec.suggestions import quote
from estcli.spec.syntax import Spec

MOST_IN_TURN = 8  # tasks that are done one by one, but sent at once so that the worker seldom waits
QUICK = 0.1  # seconds, after which a worker starts no more of the tasks that it was given together


class Performer:
    """Does the tasks of one call. It reads and compiles a spec once for all the points of a sweep or a search."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.spec = lru_cache(maxsize=1)(self._read)
        self._last: Runner | None = None

    def __reduce__(self) -> tuple[type, tuple[Call]]:
        return Performer, (self.call,)  # a worker that isn't forked reads the spec for itself

    def perform(self, task: Task, runner: Runner | None = None) -> Outcome:
        """With the task's own runner, if that is made already."""
        started, runner_of = time.monotonic(), self._runner if runner is None else lambda *_: runner
        outcome = _of_task(self.call, task, attempt(lambda: self._perform(task, runner_of)))
        return outcome | {"seconds": time.monotonic() - started}

    def fits_together(self, path: str) -> bool:
        """Whether many runs of this spec are quicker together."""
        spec = attempt(lambda: self.spec(path))
        return isinstance(spec, Spec) and bool(fits_asked(self.call, spec))

    def perform_together(self, tasks: Sequence[Task]) -> Sequence[Outcome | None]:
        """The outcomes that come quickly, and None for each task that must be given again on its own."""
        if self.call.command == "check" and len(tasks) > 1 and not any(task.settings for task in tasks):
            from estcli.batch.answer_key import passes_among

            passes = passes_among([task.path for task in tasks])
            fits = iter(self._fitted([task for task, verdict in zip(tasks, passes, strict=True) if not verdict]))
            return [verdict or next(fits) for verdict in passes]
        if len(tasks) > MOST_IN_TURN:
            return self._fitted(tasks)
        deadline = time.monotonic() + QUICK
        return [self.perform(task) if i == 0 or time.monotonic() < deadline else None for i, task in enumerate(tasks)]

    def _fitted(self, tasks: Sequence[Task]) -> list[Outcome | None]:
        made = {
            i: attempt(partial(self._runner, task)) for i, task in enumerate(tasks) if self.fits_together(task.path)
        }
        runners = {i: runner for i, runner in made.items() if isinstance(runner, Runner)}
        is_fitted = dict(zip(runners, fit_together(self.call, list(runners.values())), strict=True))
        return [self.perform(task, runners[i]) if is_fitted.get(i) else None for i, task in enumerate(tasks)]

    def _read(self, path: str) -> Spec:
        self._last = None
        return self.call.read(path)

    def _runner(self, task: Task, sought: Mapping[str, Setting] | None = None) -> Runner:
        """It takes over what it can from the last one. `sought` is the trial value of `--find`."""
        call, spec, point = self.call, self.spec(task.path), {**task.point, **(sought or {})}
        if call.by and task.group is None:
            from estcli.batch.points import groups_of

            groups_of(spec, call.by)  # raises the reason why there are none
        varied = {name: value for name, value in point.items() if name not in call.each}
        row = {name: point[name] for name in call.each}
        settings = {name: row[name] for name in setting_columns(spec, call.command, row)} if row else {}
        if blank := next((name for name, value in settings.items() if value == ""), None):
            raise Invalid(f"This row of --each has no value for {quote(blank)}.", Location(spec.file))
        spec = with_settings(spec, settings | varied, call.command, are_varied=True)
        if self._last is None:
            refuse_idle_names(spec, [*call.settings, *varied])
        self._last = Runner(replace(spec, group=task.group) if task.group else spec, self._last)
        return self._last

    def _perform(self, task: Task, runner_of: Callable[..., Runner]) -> Outcome:
        call = self.call
        if call.command == "check":
            from estcli.batch.check import check

            return check(call, task, runner_of)
        spec, runner = self.spec(task.path), partial(runner_of, task)

        def answer() -> Outcome:
            if not call.search:
                return self._answer(runner({}), _with_own_seed(call, task))
            from estcli.batch.search import find

            return find(
                call.search,
                lambda point, options: runner(point).run(call.command, options),
                lambda point: self._answer(runner(point), call.options),
                call.options,
            )

        return _of_task(call, task, attempt(answer)) | ({"title": spec.title} if spec.title else {})

    def _answer(self, runner: Runner, options: Options) -> Outcome:
        call = self.call
        outcome = runner.run(call.command, replace(options, roc=True) if call.plot else options)
        if outcome["status"] != "invalid" and not isinstance(runner.problem, Failure):
            refuse_idle_options(call.options, outcome)
            if call.data:
                refuse_idle_data(runner.spec, runner.problem.data)
        if call.explain:
            outcome = runner.with_explanation(outcome)
        if call.plot and has_results(outcome):
            outcome = runner.with_pictures(outcome, call.options)
        if not call.options.roc:
            for part in (outcome, *outcome.get("results", {}).values()):
                part.pop("roc", None)  # it was only for the picture
        return outcome | {"result": runner.results.get(call.command)} if call.keeps_results else outcome


def _with_own_seed(call: Call, task: Task) -> Options:
    """Simulated groups and points are independent of each other, whichever worker draws them."""
    if call.command != "simulate" or not task.settings:
        return call.options
    return replace(call.options, seed=int.from_bytes(repr((call.options.seed, task.settings)).encode()))


def lost(call: Call, task: Task, timeout: float | None) -> Outcome:
    """The outcome of a task that ran past this timeout or, with None, whose worker died."""
    message = (
        f"No result within the timeout of {timeout:g} s. Allow more time with --timeout."
        if timeout
        else "The worker that had this spec died, perhaps for lack of memory."
    )
    return _of_task(call, task, NotConverged(message))


def _of_task(call: Call, task: Task, result: Outcome | Failure) -> Outcome:
    outcome = failed(task.path, call.command, result) if isinstance(result, Failure) else result
    if outcome["status"] != "ok" and task.path in call.texts:
        outcome = outcome | {"text": call.texts[task.path]}  # for showing the line at fault
    return outcome | {"set": plain(task.settings) | outcome.get("set", {})} if task.settings else outcome
