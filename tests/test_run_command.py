import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxuq as uq
from benchmarks.campaigns import is_gone, wait_for
from jaxuq.simulate._output import final_numbers

LINE = uq.Inputs({"a": uq.Uniform(0, 1)})
X = np.array([[0.1], [1 / 3], [1e-20]])
# A child, one that ignores SIGTERM, one in a session of its own, and one whose parent has gone.
FAMILY = f"""
sleep 600 & echo $! >> "$PIDS"
(trap '' TERM; exec sleep 600) & echo $! >> "$PIDS"
(sleep 600 & echo $! >> "$PIDS")
'{sys.executable}' -S -c 'import os, time
os.setsid(); print(os.getpid(), flush=True); time.sleep(600)' >> "$PIDS" &
wait
"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(uq.__file__).parents[1]))
    monkeypatch.setenv("PIDS", str(tmp_path / "pids"))
    monkeypatch.chdir(tmp_path)


def script(text, name="solver"):
    Path(name).write_text(f"#!/bin/sh\n{text}\n")
    Path(name).chmod(0o755)
    return f"./{name}"


def pids():
    return list(map(int, Path("pids").read_text().split())) if Path("pids").exists() else []


def test_values_arrive_exactly_and_never_through_a_shell():
    inputs = uq.Inputs({"a; touch b": uq.Uniform(0, 1)})
    command = uq.Command([script('echo "$2"; echo $1'), "{{a; touch b}}", "$(touch c) *"])
    runs = uq.run(command, inputs, X, store="my runs")
    assert_array_equal(runs.y, X[:, 0])
    assert (runs.folders[0] / "stdout.log").read_text() == "$(touch c) *\n0.1\n"
    assert uq.load_runs("my runs").folders == runs.folders


def test_a_deck_changes_only_at_its_placeholders():
    deck = b'\xe9 ${HOME} {x} {{1,2}} {"a":{{a}}}\r\n{{ a :10.3E}}{{n}} {{n:4d}} {{n:.1f}}\r\n'
    Path("deck.in").write_bytes(deck)
    Path("mesh").mkdir()
    Path("mesh/nodes").write_text("x y\n1.5D0, 2\n3, 4 # end\n\n")
    inputs = LINE.joined({"n": uq.Discrete([4, 8]), "unused": uq.Constant(1)})
    command = uq.Command(
        script("cp mesh/nodes out"),
        templates={"case/input": "deck.in"},
        files=["mesh", "solver"],
        output="out",
        folder="scratch",
    )
    runs = uq.run(command, inputs, [[0.25, 8, 1]])
    filled = b'\xe9 ${HOME} {x} {{1,2}} {"a":0.25}\r\n 2.500E-018    8 8.0\r\n'
    assert (runs.folders[0] / "case/input").read_bytes() == filled
    assert runs.y.tolist() == [[[1.5, 2], [3, 4]]]


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("step 3 of 3\r\n1.5D+03\r\n", 1500),
        ("2 iterations\n*****\n0 1.0-100\n1 2 # last", [[0, 1e-100], [1, 2]]),
        ("t;y\n1;2,5\n2;-1,5E+03", [[1, 2.5], [2, -1500]]),
        ("1,5\t2,25", [1.5, 2.25]),
        ("3,14.5", [3, 14.5]),
        ('"a","b"\n"1.5","2"', [1.5, 2]),
        ("1, 2, 3,", [1, 2, 3]),
        ("-1.#IND00", np.nan),
    ],
)
def test_numbers_as_programs_print_them(text, numbers):
    assert_array_equal(final_numbers(text), numbers)


@pytest.mark.parametrize(
    "text",
    [
        "3,14",
        "0 1.5\n1 ****\n2 3.5",
        "1\n****\n2",
        "0,,1.5\n1,2,2.5",
        "error,1.5,2\n1,2,2.5",
        "0,5;1 200,25",
    ],
)
def test_numbers_that_are_broken_or_ambiguous(text):
    with pytest.raises(ValueError, match=r"broken row|one number or two|thousands"):
        final_numbers(text)


@pytest.mark.parametrize(
    ("deck", "message"), [("{{a}}".encode("utf-16"), "UTF-16"), (b"{{a/2}}", "only a name")]
)
def test_a_template_that_would_stay_unfilled(deck, message):
    Path("deck").write_bytes(deck)
    with pytest.raises(uq.InputError, match=message):
        uq.run(uq.Command("echo {{a}}", templates="deck"), LINE, X)


def test_a_script_saved_on_windows():
    Path(script("")).write_bytes(b"#!/bin/sh\r\necho $1\r\n")
    with pytest.raises(uq.InputError, match="CRLF"):
        uq.run(uq.Command("./solver {{a}}"), LINE, X)


def test_a_timeout_ends_a_daemon_too():
    daemon = "import os, time; os.setsid(); print(os.getpid(), flush=True); time.sleep(600)"
    text = f"""('{sys.executable}' -S -c '{daemon}' >> "$PIDS" &)\nsleep 600"""
    with pytest.warns(uq.UQWarning, match="timeout"):
        uq.run(uq.Command([script(text), "{{a}}"], timeout=1.5), LINE, X[:1])
    assert pids()
    wait_for(lambda: all(map(is_gone, pids())), 30)


def test_a_reader_a_seed_and_other_markers(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def read(folder):
        return dict(zip(["a", "seed", "env"], np.loadtxt(folder / "out"), strict=True))

    arguments = [script("echo $1 $2 $MINE > out"), "<a>", "<seed>", "{{own}}"]
    command = uq.Command(arguments, output=read, markers=("<", ">"), env={"MINE": 4})
    runs = uq.run(command, LINE, X[[0, 0, 1]], key=1)
    assert runs.output_names == ("a", "seed", "env") and len(set(runs.y[:, 1])) == 3
    assert_array_equal(uq.run(command, LINE, X[[1, 0]], key=1).y, runs.y[[2, 0]])
    assert (runs.y[:, 2] == 4).all() and os.listdir() == ["solver"]


def test_failures_keep_their_logs_and_folders():
    text = """case $1 in
    1.0) echo 5 > out; echo diverged >&2; exit 3;; 2.0) kill -SEGV $$;; 3.0) ;;
    4.0) echo '****' > out;; 5.0) echo NaN > out;; *) echo $1 > out;; esac"""
    command = uq.Command([script(text), "{{a}}"], output="out", keep="failed")
    with pytest.warns(uq.UQWarning, match="5 of 6 runs failed"):
        uq.run(command, LINE, np.arange(6.0), store="runs")
    failures = uq.load_runs("runs").failures
    words = ["exit status 3", "SIGSEGV", "No such file", "'****'", "not finite"]
    assert all(word in f.reason for word, f in zip(words, failures, strict=True))
    assert "diverged" in failures[0].log
    assert set(Path("runs/folders").resolve().iterdir()) == {f.folder for f in failures}


def test_a_retry_has_a_fresh_folder():
    text = (
        'ls stale && exit 1; touch stale; echo 1 >> "$PIDS"; [ $(wc -l < "$PIDS") = 3 ] && echo $1'
    )
    command = uq.Command([script(text), "{{a}}"], retries=2)
    assert uq.run(command, LINE, X[:1]).y == 0.1


def test_a_copied_program_runs_from_many_threads():
    command = uq.Command([script("echo $1"), "{{a}}"], files=["solver"])
    x = np.linspace(0, 1, 200)
    assert_array_equal(uq.run(command, LINE, x, workers=8).y, x)


def test_a_timeout_ends_the_children_too():
    with pytest.warns(uq.UQWarning, match="timeout of 1 s"):
        uq.run(uq.Command([script(FAMILY), "{{a}}"], timeout=1), LINE, X[:1])
    assert pids()
    wait_for(lambda: all(map(is_gone, pids())), 30)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_end_of_the_driver_ends_its_commands_and_records_no_failure(number):
    script(f'[ $1 = 0.1 ] && echo 1 && exit\ntrap "echo 2; exit 0" TERM\n{FAMILY}')
    Path("driver.py").write_text(
        "import signal, jaxuq as uq\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "command, inputs = uq.Command('./solver {{a}}'), uq.Inputs({'a': uq.Uniform(0, 1)})\n"
        "uq.run(command, inputs, [0.1, 0.2, 0.3, 0.4], store='runs', workers=2)"
    )
    with subprocess.Popen([sys.executable, "driver.py"], stderr=subprocess.DEVNULL) as driver:
        try:
            wait_for(lambda: len(pids()) == 8)
            with pytest.raises(uq.InputError, match="in use"):
                uq.run(np.sum, LINE, X, store="runs")
        finally:
            driver.send_signal(number)
    wait_for(lambda: all(map(is_gone, pids())), 30)
    stored = uq.load_runs("runs")
    assert stored.y.tolist() == [1] and not stored.failures and len(pids()) == 8


def test_the_version_is_the_command_and_its_templates():
    def run(deck, program="cat deck"):
        Path("deck").write_text(deck)
        return uq.run(uq.Command(script(program), templates="deck"), LINE, X, store="runs")

    assert run("{{a}}").folders == run("{{a}}").folders
    with pytest.raises(uq.InputError, match=r"of version './solver # templates"):
        run("{{a}} 2")
    with pytest.warns(uq.UQWarning, match="have changed"):
        run("{{a}}", "tail deck")


def test_a_script_that_is_not_in_the_folder_is_pointed_out():
    script("echo $1", "solve.sh")
    with pytest.raises(uq.ModelFailure, match=r"no 'solve.sh'.*files="):
        uq.run(uq.Command("sh solve.sh {{a}}"), LINE, np.linspace(0, 1, 1000), store="runs")
    assert len(os.listdir("runs/folders")) < 40
    runs = uq.run(uq.Command(["sh", Path("solve.sh"), "{{a}}"]), LINE, X, store="runs")
    assert_array_equal(runs.y, X[:, 0])


def test_analyses_and_adaptive_fits_take_a_command():
    command = uq.Command("echo {{a}}")
    assert_allclose(uq.propagate(command, LINE, 200, key=0).mean, 0.5, atol=0.06)
    model = uq.fit_adaptive(command, LINE, uq.PCE(), 12, store="runs")
    assert_allclose(model(X), X[:, 0], atol=1e-9)
    assert len(uq.load_runs("runs").x) == 12


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ("no-such-solver {{a}}", {}, "cannot be started"),
        ("solver {{a}}", {}, "write './solver'"),
        ("./solver {{b}}", {}, r"placeholder \{\{b\}\}, but the inputs are 'a'"),
        ("./solver {a}", {}, r"never receives 'a'. Write \{\{a\}\}"),
        ("./solver {{a}} {{seed}}", {}, "with a key="),
        ("./solver {{a:F8.3}}", {}, "in the format 'F8.3'"),
        ("./solver {{a:d}}", {}, "cannot write a = 0.1"),
        ("./solver {{a:4.3g}}", {}, "'0.333', which is wider"),
        ("./solver {{a}} > out", {}, "no shell"),
        ([], {}, "must name a program"),
        ("./solver", {"templates": ["missing"]}, "no file"),
        ("./solver", {"templates": {"../up": "solver"}}, "inside a run's folder"),
        ("./solver {{a}}", {"files": {"all": "."}}, "into itself"),
        ("./solver {{a}}", {"files": "solver", "output": "solver"}, "could pass for it"),
        ("./solver {{a}}", {"keep": True}, "keep must be"),
    ],
)
def test_refusals_come_before_any_run(arguments, options, message):
    script('echo 1 >> "$PIDS"; echo 1')
    with pytest.raises(uq.InputError, match=message):
        uq.run(uq.Command(arguments, **options), LINE, X, store="runs")
    assert not pids()
