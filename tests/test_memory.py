"""The memory budget changes where matrices lie and how many tasks run, and never a result."""

import pytest
from pandas.testing import assert_frame_equal

import gptl_dask as gptl
from faults import watching
from gptl_dask.execution.budget import PROCESS, Budget, Cost
from gptl_dask.execution.executor import executing
from gptl_dask.kernels import buffers
from gptl_dask.workflows import layout

QUICK = {
    "bmm.iterations": 120,
    "alpha": [0, 1],
    "gdes.iterations": "0..5",
    "steps": 4,
    "brr.r2": 0.2,
}


@pytest.mark.parametrize("kind", ["stored", "computed", "implicit", "summary"])
def test_matrices_on_disk_give_the_same_digits(wide, tmp_path, monkeypatch, kind):
    """1,100 variants are more than one band of rows."""
    given = {"extract": wide.variants["id"][:1100], "blocks": "dense", "settings": QUICK}
    given |= {"tune_fraction": 0.9 if kind == "implicit" else 0.2}
    if kind == "summary":
        (table,) = gptl.gwas(**wide.inputs()).values()
        given |= {"gwas": table, "ld": wide.genotypes, "min_overlap": 0}
    expected = wide.fit(**given)
    if kind == "computed":
        monkeypatch.setattr(layout, "stored_bytes", lambda _: 1e18)
    mapped, on_disk = [], buffers._on_disk
    monkeypatch.setattr(buffers, "_on_disk", lambda *a: mapped.append(a[0]) or on_disk(*a))
    monkeypatch.setattr(buffers, "SMALL", 10_000)
    monkeypatch.setattr(Budget, "allowance", lambda _: 0)
    assert_frame_equal(wide.fit(**given).weights, expected.weights, check_exact=True)
    assert max(mapped) > 1_000_000


def test_an_allowance_is_given_back(tmp_path, monkeypatch):
    monkeypatch.setattr(buffers, "SMALL", 0)
    with buffers.allowing(lambda: 1000, tmp_path):
        first, second = buffers.zeros(200), buffers.zeros(200)
        assert (first.base.flags.owndata, second.base.flags.owndata) == (True, False)
        assert (first.ctypes.data % 64, buffers.left()) == (0, 200)
        del first
        assert buffers.left() == 1000


def test_the_budget_sets_the_number_of_tasks():
    with executing(8, memory=PROCESS + 1e9) as executor:
        executor.admit(Cost(tables=3e8, task=2e8))
        assert (executor.workers.cores, executor.budget.allowance()) == pytest.approx((3, 1e8 / 3))
        with pytest.raises(gptl.GptlError, match="Splitting needs about"):
            executor.needs(8e8, "Splitting")


@pytest.mark.parametrize("command", ["fit", "stats", "gwas"])
def test_a_job_that_cannot_fit_says_so_first(cli, study, tmp_path, command):
    words = [command, *study.words(), "--out", tmp_path / "out", "--memory"]
    with watching() as ran:
        assert "--memory is 0.10 GB" in cli.refuses(*words, "100MB")
        assert "with its unit" in cli.refuses(*words, "8")
        assert "Time: about" in cli(*words, "1GB", "--dry-run").stdout
    assert (ran, list(tmp_path.iterdir())) == ([], [])
