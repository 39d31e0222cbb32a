import dataclasses
import functools
import os
import resource
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from helpers import uniforms
from numpy.testing import assert_array_equal

import jaxuq as uq
from benchmarks.campaigns import WORKERS, wait_for, with_driver_killed

SQUARE = uniforms(2)
X = np.random.default_rng(0).random((60, 2))

# Every later release must read this, and give the same keys.
FORMAT_1 = """\
{"format": "jaxuq runs", "format_version": 1, "inputs": ["x1", "x2"], "version": "old", \
"key": [0, 3], "fingerprint": null}
{"x": [0.5, 0.25], "occurrence": 1, "row": 1, "y": [3.0, 4.0], "names": ["a", "b"]}
{"x": [0.5, 0.25], "occurrence": 0, "row": 0, "shape": [2], "y": "AAAAAAAA8D8AAAAAAAAAQA==", \
"names": ["a", "b"]}
{"x": [0.1, 0.2], "occurrence": 0, "row": 2, "reason": "It broke.", "log": "", "folder": "f/2"}
{"x": [0.3, 0.4], "occurrence": 0, "row": 3, "reason": "It broke.", "log": ""}
{"x": [0.3, 0.4], "occurrence": 0, "withdrawn": true}
{"x": [0.3, 0.4], "occurrence": 0, "row": 3, "y": [5.0, 6"""


class Recorded:
    def __init__(self, function=np.sum):
        self.function, self.points = function, []

    def __call__(self, x, *key):
        self.points.append(tuple(x))
        return self.function(x, *key)


@pytest.fixture
def run(tmp_path):
    def run(f, x=X, inputs=SQUARE, **options):
        return uq.run(f, inputs, x, **{"store": tmp_path, "version": "1", "workers": 1} | options)

    return run


@pytest.mark.parametrize("shape", [(), (1,), (2, 3), (10, 10)])
def test_a_larger_design_reuses_what_is_there(run, tmp_path, shape):
    f = Recorded(lambda x: np.full(shape, x[0] / 3))
    run(f, X[:20])
    runs = run(f, X[::-1])
    assert len(f.points) == len(X) and runs.y.shape == (len(X), *shape)
    assert_array_equal(runs.y.reshape(len(X), -1)[:, -1], X[::-1, 0] / 3)
    assert len(run(f, X[5:8]).x) == 3 and len(uq.load_runs(tmp_path).x) == len(X)


def test_replications_survive(run):
    f = Recorded(lambda x: np.random.random())
    first = run(f, [[0.0, 1], [0.0, 1], [0.5, 1]]).y
    second = run(f, [[0.5, 1], [-0.0, 1], [0.0, 1], [0.0, 1]]).y
    assert_array_equal(second[[1, 2, 0]], first)
    assert len(set(second)) == len(f.points) == 4


def test_a_jitted_function_resumes(run):
    first = run(lambda x: x * 2, X[:40], jit=True).y
    assert_array_equal(run(lambda x: x * 0, jit=True).y, np.vstack([first, 0 * X[40:]]))


def test_the_first_format_is_read(run, tmp_path):
    (tmp_path / "runs.jsonl").write_text(FORMAT_1)
    old = uq.load_runs(tmp_path)
    assert old.y.tolist() == [[1, 2], [3, 4]] and old.output_names == ("a", "b")
    assert [failure.folder for failure in old.failures] == [tmp_path.resolve() / "f/2"]

    def words(x, key):
        return dict(zip("ab", jax.random.key_data(key).tolist(), strict=True))

    runs = run(words, [[0.5, 0.25], [0.3, 0.4]], version="old", key=3)
    assert runs.y.tolist() == [[1, 2], [186209873, 970716937]]
    assert len(uq.load_runs(tmp_path).x) == 3
    (tmp_path / "runs.jsonl").write_text(FORMAT_1.replace('version": 1', 'version": 2'))
    with pytest.raises(uq.InputError, match="Upgrade jaxuq"):
        run(np.sum)


def test_a_store_cut_or_damaged_anywhere_resumes(run, tmp_path):
    run(np.sum, X[:3])
    path = tmp_path / "runs.jsonl"
    whole = path.read_bytes()
    for size in range(0, len(whole), 7):
        path.write_bytes(whole[:size])
        run(np.sum, X[:3])
        assert path.read_bytes() == whole
    path.write_bytes(whole.replace(b'"row": 1', b"\0\0"))
    with pytest.warns(uq.UQWarning, match="Line 3 .* is damaged"):
        run(f := Recorded(), X[:3])
    assert f.points == [tuple(X[1])]


def test_failures_are_kept_until_asked_for_again(run):
    with pytest.warns(uq.UQWarning, match="retry_failed=True"):
        run(lambda x: 1 / int(x[0] < 0.9))
    with pytest.warns(uq.UQWarning, match="ZeroDivisionError"):
        failures = run(f := Recorded()).failures
    assert "Traceback" in failures[0].log and not f.points
    assert len(run(f, retry_failed=True).x) == len(X)
    assert f.points == [tuple(failure.x) for failure in failures]


@pytest.mark.parametrize("earlier", [0, 5])
def test_a_bug_stops_the_campaign_and_leaves_no_mark(run, earlier):
    if earlier:
        run(np.sum, X[:earlier])
    with pytest.raises(uq.ModelFailure, match=r"(?s)20 runs in a row.*IndexError.*Traceback"):
        run(f := Recorded(lambda x: x[2]))
    assert len(f.points) == 20 + bool(earlier)
    assert_array_equal(run(np.sum).y, X.sum(axis=1))


def test_another_identity_is_refused(run):
    run(np.sum, version=None)
    for f, options, message in [
        (np.prod, {}, "version 'sum', not 'prod'"),
        (np.sum, {"inputs": uq.Inputs({"a": SQUARE["x1"], "b": SQUARE["x2"]})}, "of the inputs"),
        (np.sum, {"inputs": SQUARE.subset(["x2", "x1"])}, "in that order"),
        (np.sum, {"key": 0}, "without a key"),
        (lambda x: 1.0, {}, "not '<lambda> "),
    ]:
        with pytest.raises(uq.InputError, match=message):
            run(f, version=None, **options)
    assert_array_equal(run(np.prod, version="sum").y, X.sum(axis=1))


class Scaled:
    def __init__(self, **settings):
        self.settings = settings

    def __call__(self, x):
        return self.settings["by"] * x[0]


@pytest.mark.parametrize(
    "made",
    [
        lambda by: lambda x: by * x[0],
        lambda by: functools.partial(lambda x, given: given["by"] * x[0], given={"by": by}),
        lambda by: Scaled(by=by),
        lambda by: Scaled(by=np.array(by)).__call__,
    ],
)
def test_a_function_without_a_name_is_known_by_its_code_and_settings(run, made):
    run(made(2.0), version=None)
    assert_array_equal(run(made(2.0), version=None).y, 2 * X[:, 0])
    with pytest.raises(uq.InputError, match="of version"):
        run(made(3.0), version=None)


def test_the_built_in_problems_are_told_apart(tmp_path):
    first = uq.models.ishigami
    other = dataclasses.replace(first, formula=uq.models.borehole.formula)
    for _ in range(2):
        uq.run(first, first.inputs, np.ones((1, 3)), store=tmp_path, workers=1)
    with pytest.raises(uq.InputError, match="of version"):
        uq.run(other, first.inputs, np.ones((1, 3)), store=tmp_path, workers=1)


@pytest.mark.parametrize(
    ("setting", "use"),
    [
        ("jnp.array([{}])", "S[0]"),
        ("dict(E={})", 'S["E"]'),
        ("SimpleNamespace(E=[{}])", "S.E[0]"),
        ('type("S", (), dict(__module__="__main__", get=lambda self: {}))', "S().get()"),
    ],
)
def test_settings_of_every_kind_are_watched_but_not_counters(run, tmp_path, setting, use):
    def cell(value):
        text = "import jax.numpy as jnp\nfrom types import SimpleNamespace\n"
        text += f"S = {setting.format(value)}"
        text += f"\ncount = dict(n=0)\ndef f(x):\n count['n'] += 1\n return {use} * x[0]"
        exec(text, notebook := {"__name__": "__main__"})
        return notebook["f"]

    first = cell(1.0)
    assert not run(first, X[:2], version=None).notes + run(first, X[:3], version=None).notes
    # From then on the store is mixed, whichever state opens it.
    for f in cell(2.0), first:
        with pytest.warns(uq.UQWarning, match="have changed"):
            run(f, X[:5], version=None)
    with pytest.warns(uq.UQWarning, match="changed between"):
        uq.load_runs(tmp_path)


def test_a_design_that_went_through_a_spreadsheet_is_the_same(run):
    first = run(f := Recorded())
    rounded = np.vectorize(lambda value: float(f"{value:.15g}"))(X)
    assert_array_equal(run(f, rounded).y, first.y)
    assert len(f.points) == len(X) and len(run(f, X + 1e-9).x) == len(f.points) - len(X)


@pytest.mark.filterwarnings("ignore:3 of 3 runs failed")
def test_a_store_of_failures_alone_keeps_them(run, tmp_path):
    f = Recorded(lambda x: 1 / 0)
    assert len(run(f, X[:3]).failures) == len(run(f, X[:3]).failures) == len(f.points) == 3
    assert len(run(np.sum, X[:3], version="mended").x) == 3
    assert "ZeroDivisionError" in next(tmp_path.glob("failures-*.jsonl")).read_text()


def test_an_edited_function_is_not_served_in_silence(run):
    def cell(scale, body="x[0]"):
        text = f"def part(x): return scale * {body}\ndef f(x): calls.append(1); return part(x)"
        exec(text, notebook := {"__name__": "__main__", "scale": scale, "calls": [scale]})
        return notebook["f"]

    run(f := cell(2.0), version=None)
    assert run(f, version=None).notes == run(cell(2.0), version=None).notes == ()
    for edited in cell(3.0), cell(2.0, "x[1]"):
        with pytest.warns(uq.UQWarning, match="have changed"):
            assert run(edited, version=None).notes


def test_a_run_is_stored_at_once_and_there_is_one_writer(run, tmp_path):
    release = threading.Event()

    def first_is_slow(x):
        return float(x[0] != X[0, 0] or release.wait(60))

    with ThreadPoolExecutor(1) as driver, ThreadPoolExecutor(2) as pool:
        campaign = driver.submit(run, first_is_slow, executor=pool, workers=2)
        try:
            path = tmp_path / "runs.jsonl"
            wait_for(lambda: path.exists() and path.read_text().count("\n") == len(X))
            assert_array_equal(uq.load_runs(tmp_path).x, X[1:])
            with pytest.raises(uq.InputError, match="in use by another campaign"):
                run(first_is_slow)
        finally:
            release.set()
    assert_array_equal(campaign.result().x, uq.load_runs(tmp_path).x)


def test_a_full_disk_is_an_error_that_loses_nothing(run, tmp_path):
    limits, f = resource.getrlimit(resource.RLIMIT_FSIZE), Recorded()
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"cannot be written.*make room") as caught:
            run(f)
        stored = uq.load_runs(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert 10 < len(stored.x) == len(caught.value.x) - 1
    assert len(run(f).x) == len(X) == len(f.points) - 1


def test_paths(run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    run(np.sum, store="~/deep/runs")
    run(lambda x: os.chdir(tmp_path / "deep") or 1.0, store="relative")
    assert len(uq.load_runs(tmp_path / "deep/runs").x) == len(uq.load_runs("~/relative").x) == 60
    (tmp_path / "runs.jsonl").write_text("my notes")
    for store, message in (tmp_path, "not a run store"), (tmp_path / "runs.jsonl", "is a file"):
        with pytest.raises(uq.InputError, match=message):
            run(np.sum, store=store)
    assert (tmp_path / "runs.jsonl").read_text() == "my notes"
    with pytest.raises(uq.InputError, match="no run store"):
        uq.load_runs("nowhere")


@pytest.mark.parametrize("kind", ["command", "function"])
def test_a_killed_campaign_repeats_only_the_runs_in_flight(tmp_path, kind):
    tally = with_driver_killed(tmp_path, kind, count=150, kills=2)
    assert tally.right and not tally.lost and tally.most_repeated <= WORKERS


def test_an_adaptive_fit_resumes_and_grows(tmp_path):
    def fit(budget, store, stop=None):
        def wave(x):
            if len(f.points) == stop:
                raise KeyboardInterrupt
            return np.sin(4 * x[0]) * x[1]

        f = Recorded(wave)
        model = uq.fit_adaptive(f, SQUARE, uq.PCE(), budget, store=tmp_path / store, version="1")
        return model, len(f.points)

    with pytest.raises(KeyboardInterrupt, match="same call resumes"):
        fit(30, "a", stop=23)
    resumed, calls = fit(30, "a")
    assert calls == 8
    assert_array_equal(resumed.x, fit(30, "b")[0].x)
    larger, calls = fit(45, "a")
    assert calls == 15 and len(np.unique(larger.x, axis=0)) == 45


def test_two_stages_resume(tmp_path):
    f = Recorded(lambda x, key: (1 + 3 * x[0]) * jax.random.normal(key))
    study = functools.partial(uq.two_stage, f, SQUARE, X[:8], 60, key=1, version="1")
    first, second = study(store=tmp_path), study(store=tmp_path)
    assert_array_equal(first.y, second.y)
    assert len(f.points) == len(set(first.y)) == 60
