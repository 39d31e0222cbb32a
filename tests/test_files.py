import json
import os
import zipfile

import numpy as np
import pytest
from helpers import fitted, uniforms
from numpy.testing import assert_array_equal
from scipy import stats

import jaxuq as uq


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "model.uq"
    uq.save(path, fitted(lambda x: x.sum(axis=1), uniforms(2), 10))
    return path


def test_every_marginal_survives(tmp_path):
    marginals = [
        uq.Uniform(0, 1),
        uq.LogUniform(1, 2),
        uq.Normal(0, 1),
        uq.LogNormal(1, 1),
        uq.TruncatedNormal(0, 1, low=0),
        uq.Gamma(2, rate=3),
        uq.Beta(2, 3),
        uq.Exponential(1),
        uq.Weibull(2, 1),
        uq.Gumbel(0, 1),
        uq.Student(4),
        uq.HalfNormal(1),
        uq.HalfCauchy(1),
        uq.KernelDensity([1, 2, 4, 8]),
        stats.logistic(),
        stats.poisson(2),
        3.0,
    ]
    correlation = np.eye(len(marginals))
    correlation[0, 1] = correlation[1, 0] = 0.5
    inputs = uq.Inputs(
        {f"é {i}": m for i, m in enumerate(marginals)}, uq.GaussianCopula(correlation)
    )
    model = fitted(lambda x: x[:, 0] * x[:, 10], inputs, 40, uq.PCE(2), validate=False).fix(
        **{"é 2": 0.0}
    )
    uq.save(str(tmp_path / "all.uq"), model)
    loaded = uq.load(str(tmp_path / "all.uq"))
    x = uq.sample(model.inputs, 5, key=0)
    assert loaded.inputs.names == model.inputs.names and np.isnan(loaded.error)
    assert_array_equal(uq.sample(loaded.inputs, 5, key=0), x)
    assert_array_equal(loaded.predict(x).std, model.predict(x).std)


def test_a_loaded_model_still_has_exact_moments(saved):
    result = uq.moments(uq.load(saved), uniforms(2))
    assert result.calls == 0 and result.variance == pytest.approx(1 / 6)


def test_a_failed_save_leaves_the_old_file_whole(saved, monkeypatch):
    before, model = saved.read_bytes(), uq.load(saved)
    with pytest.raises(uq.InputError, match="never code"):
        uq.save(saved, model.map(abs))
    with pytest.raises(uq.InputError, match="path must be"):
        uq.save(model, saved)

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*model\.uq"):
        uq.save(saved, model.fix(x1=0.5))
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


def test_saving_keeps_permissions_and_links(saved):
    saved.chmod(0o600)
    link = saved.with_name("link.uq")
    link.symlink_to(saved)
    uq.save(link, uniforms(1))
    assert link.is_symlink() and saved.stat().st_mode & 0o777 == 0o600
    assert uq.load(saved).names == ("x1",)


def test_damage_is_detected(saved):
    whole = saved.read_bytes()
    coefficient = whole.index(uq.load(saved).coefficients.tobytes())
    flipped = whole[:coefficient] + bytes([whole[coefficient] ^ 1]) + whole[coefficient + 1 :]
    for content in b"", b"a,b\n1,2\n", whole[: len(whole) // 2], flipped:
        saved.write_bytes(content)
        with pytest.raises(uq.InputError, match="damaged"):
            uq.load(saved)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda d: d.update(version=2), "Upgrade jaxuq"),
        (lambda d: d["value"].update(type="os.system"), "unknown type"),
        (lambda d: d["value"]["fields"].pop("region"), "wrong fields"),
    ],
)
def test_other_descriptions_are_refused(saved, edit, message):
    with zipfile.ZipFile(saved) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    description = json.loads(members["description.json"])
    edit(description)
    with zipfile.ZipFile(saved, "w") as archive:
        for name, content in (members | {"description.json": json.dumps(description)}).items():
            archive.writestr(name, content)
    with pytest.raises(uq.InputError, match=message):
        uq.load(saved)
