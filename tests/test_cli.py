import io
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxuq as uq
from jaxuq.cli import main
from jaxuq.io import Table

RUNS = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (30, 2)), columns=["load", "span"])
RUNS["sag"] = RUNS["load"] * RUNS["span"] ** 2


@pytest.fixture
def jaxuq(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    RUNS.to_csv("runs.csv", index=False)
    return lambda line: (main(line.split()), *capsys.readouterr())


def test_fit_then_predict(jaxuq):
    status, out, err = jaxuq("fit runs.csv --target sag --out beam.uq")
    assert (status, err) == (0, "") and "error" in out
    assert float(re.search(r"span +([\d.]+)", out)[1]) == pytest.approx(
        uq.sobol(uq.load("beam.uq")).first[1], abs=1e-3
    )
    pd.DataFrame({"note": ["a", "b"], "SPAN": [1.5, 9.0], "load": [1.2, 1.0]}).to_csv("new.csv")
    status, out, err = jaxuq("predict beam.uq new.csv")
    table = pd.read_csv(io.StringIO(out))
    assert status == 0 and list(table) == ["sag_mean", "sag_std"]
    assert_allclose(table["sag_mean"], [2.7, 81])
    assert "1 of 2 rows lie outside" in err


def test_several_targets_whose_names_stay_text(jaxuq):
    RUNS.assign(**{"=1+1": RUNS["load"], "run": "text"}).to_csv("more.csv")
    status, _, err = jaxuq("fit more.csv --target sag --target =1+1 --ignore run --out beam.uq")
    assert status == 0 and "row numbers" in err
    assert jaxuq("predict beam.uq runs.csv")[1].startswith(
        "sag_mean,sag_std,'=1+1_mean,'=1+1_std\n"
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.csv --target sag --out m.uq", "absent.csv: No such file"),
        ("fit runs.csv --target sog --out m.uq", "no column 'sog'.*'load', 'span', 'sag'"),
        ("fit runs.csv --target sag --out absent/m.uq", "no folder"),
        ("fit runs.csv --target sag --out runs.csv", "will not be overwritten"),
        ("fit runs.csv --target sag --out m.uq --degree -1", "degree"),
        ("predict runs.csv runs.csv", "not a .uq file"),
    ],
)
def test_bad_input_is_one_message_and_status_two(jaxuq, line, message):
    status, out, err = jaxuq(line)
    assert (status, out, err.count("\n")) == (2, "", 1) and re.search(message, err)
    assert_allclose(pd.read_csv("runs.csv"), RUNS)


def read(tmp_path, content):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    table = Table(path, ["y"])
    return table.numbers([*table.others(["y"]), "y"]).to_numpy()


@pytest.mark.parametrize(
    "content",
    [
        "a,y\n1.5,2\n-3,4000.25",
        "\ufeffa,y\r\n1.5,2\r\n\r\n-3,4000.25\r\n,\r\n",
        "a;y;\n1,5;2;\n-3;4000,25;\n",
        'a,y\n"1,5",2\n-3,"4000,25"\n',
        "y\ta\n2\t1.5\n4.00025E3\t\N{MINUS SIGN}3\n",
        "# a   y\n 1.5  2\n-3  4000.25\n",
        'Results for y in 2020\n\n"A" , Y \n1.5, 2\n  \n-3, 4000.25\n',
        "sep=;\na;y\n1.5;2\n-3;4000.25\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, content):
    assert_allclose(read(tmp_path, content), [[1.5, 2], [-3, 4000.25]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,y\n1,2\n\n3,\n", "line 4: column 'y' is empty"),
        ("a,y\n1,2\n#N/A,3\n", "line 3: column 'a' holds '#N/A'"),
        ("a,y\n1,2\n2,nan\n", "line 3: column 'y' holds 'nan'"),
        ("a,y\nsteel,2\niron,3\n", "column 'a'.*--ignore"),
        ("title\na,y\n1,2\n3,4,5\n", "line 4"),
        ("a;y\n1,234;2\n3;4\n", "decimals or thousands"),
        ("a;y\n1,5;2.5\n", "one kind of decimal mark"),
        ("a;y\n1.234,5;2,5\n", "one kind of decimal mark"),
        ("a,a,y\n1,2,3\n", "2 columns called 'a'"),
        ("a,,y\n1,2.5,3\n", "Column 2.*no name"),
        ("a,y\n", "no rows"),
        ("", "empty"),
        (b"T \xb0C,y\n1,2\n", "CSV UTF-8"),
    ],
)
def test_unclear_tables_name_the_cause(tmp_path, content, message):
    with pytest.raises(uq.InputError, match=message):
        read(tmp_path, content)


def test_demo(jaxuq):
    status, out, err = jaxuq("demo")
    assert (status, err) == (0, "")
    assert all(
        word in out for word in ("Validation", "Moments", "Sobol", "Monte Carlo", "Posterior")
    )
