"""Which runs ``--npuprof-against=history`` compares with, in real repositories."""

import itertools
from dataclasses import replace

import pytest

from perfguard.model.result import Revision
from perfguard.store.git import revision
from support.stored import MEASURED, SIMULATED, TEST, Repository, make_run

BOTH_KINDS = pytest.mark.parametrize(("identity", "noise"), [(SIMULATED, 0.0), (MEASURED, 0.004)], ids=["sim", "noisy"])


def workload(scale, identity, noise, seeds):
    return lambda: make_run(800 * scale, 200 * scale, identity=identity, noise=noise, seed=next(seeds))


def commit_with(project, matmul_us, **fields):
    commit = project.commit()
    project.store(make_run(matmul_us), **fields)
    return commit


@BOTH_KINDS
@pytest.mark.parametrize(("calm", "repeats"), [(1, 1), (10, 1), pytest.param(10, 10, marks=pytest.mark.slow)])
def test_ten_slowdowns_of_one_percent_trip_the_gate(project, identity, noise, calm, repeats):
    """With ten runs at each commit, a plain window of the last ten would creep along for ever."""
    seeds = itertools.count()
    project.commit()
    for _ in range(calm):
        assert project.gate(workload(1, identity, noise, seeds)) in ("new", "passed")
    for step in range(1, 11):
        project.commit()
        if "regressed" in (project.gate(workload(1.01**step, identity, noise, seeds)) for _ in range(repeats)):
            break
    assert 1 < step < 7


@BOTH_KINDS
@pytest.mark.parametrize("committed_first", [True, False])
def test_after_an_accepted_step_a_further_ten_percent_fails_at_once(project, identity, noise, committed_first):
    seeds = itertools.count()
    project.commit()
    for _ in range(6):
        project.gate(workload(1, identity, noise, seeds))
    (project.root / "model.py").write_text("slower")
    if committed_first:
        project.commit()
    assert project.gate(workload(1.3, identity, noise, seeds), accept=True) == "regressed"
    project.commit()
    assert project.gate(workload(1.3 * 1.1, identity, noise, seeds)) == "regressed"
    assert project.gate(workload(1.3, identity, noise, seeds)) == "passed"


@pytest.mark.parametrize("verdict", ["regressed", "inconclusive", "error"])
def test_runs_that_were_not_good_never_become_the_reference(project, verdict):
    commit_with(project, 700, verdict=verdict)
    assert project.reference() is None
    commit_with(project, 800)
    commit_with(project, 700, verdict=verdict)
    assert project.reference() == [800]


def test_a_slower_run_that_nothing_judged_does_not_become_the_reference(project):
    commit_with(project, 800)
    commit_with(project, 1600, verdict="new")
    assert project.reference() == [800]


def test_measured_runs_are_the_last_ten_of_each_identity(project):
    project.commit()
    for matmul_us in range(815, 800, -1):
        project.store(make_run(matmul_us, identity=MEASURED))
    project.store(make_run(5, identity=replace(MEASURED, chip="310P")))
    assert project.reference() == list(range(810, 800, -1))
    assert [entry.identity.chip for entry in project.history.references(project.root)[TEST]] == ["910B2", "310P"]


def test_a_branch_is_held_to_its_merge_base_and_not_to_itself_or_a_later_main(project):
    commit_with(project, 810)
    base = commit_with(project, 800)
    commit_with(project, 700)
    project.git("checkout", "-qb", "feature", base)
    commit_with(project, 600)
    assert project.reference() == [800]
    project.git("checkout", "-q", "--detach")
    assert project.reference() == [800]
    project.git("merge", "-qm", "Merge", "main")
    assert project.reference() == [700]


def test_the_order_is_gits_and_not_that_of_the_runs(project):
    old = project.commit()
    commit_with(project, 1000, accepted=True)
    project.git("checkout", "-q", old)
    project.store(make_run(800))
    assert project.reference() == [800]
    project.git("checkout", "-q", "main")
    assert project.reference() == [1000]


def test_uncommitted_changes_are_compared_with_head_and_never_become_the_reference(project):
    commit_with(project, 800)
    (project.root / "model.py").write_text("an experiment")
    project.store(make_run(500), verdict="improved")
    assert project.reference() == [800]


def test_a_step_accepted_on_a_branch_counts_there_and_on_main_once_merged(project):
    commit_with(project, 800)
    project.git("checkout", "-qb", "feature")
    (project.root / "model.py").write_text("slower")
    project.store(make_run(1100), verdict="regressed", accepted=True)
    assert project.reference() == [1100]
    project.commit()
    project.git("checkout", "-q", "main")
    commit_with(project, 799)
    assert project.reference() == [799]
    project.git("merge", "-qm", "Merge", "feature")
    assert project.reference() == [1100]


def test_an_old_branch_that_is_merged_does_not_undo_an_accepted_step(project):
    base = commit_with(project, 800)
    commit_with(project, 1100, accepted=True)
    project.git("checkout", "-qb", "old", base)
    commit_with(project, 800)
    project.git("checkout", "-q", "main")
    project.git("merge", "-qm", "Merge", "old")
    assert project.reference() == [1100]


def test_a_pull_request_is_held_to_the_branch_that_it_targets(project, monkeypatch):
    commit_with(project, 800)
    project.git("checkout", "-qb", "release")
    commit_with(project, 700)
    project.git("checkout", "-qb", "fix")
    commit_with(project, 600)
    assert project.reference() == [800]
    monkeypatch.setenv("GITHUB_BASE_REF", "release")
    assert project.reference() == [700]


@pytest.mark.parametrize("depth", [1, 2, 100])
def test_a_clone_without_main_goes_by_the_branch_and_date_of_the_runs(project, tmp_path_factory, depth):
    commit_with(project, 810)
    commit_with(project, 800)
    project.git("checkout", "-qb", "other")
    commit_with(project, 500)
    project.git("checkout", "-qb", "feature", "main")
    commit_with(project, 600)
    project.git("checkout", "-q", "main")
    commit_with(project, 400)
    clone = tmp_path_factory.mktemp("clone")
    project.git("clone", "-q", f"--depth={depth}", "--branch=feature", project.root.as_uri(), clone)
    assert project.reference(clone) == [800]


def test_a_shallow_clone_of_main_finds_the_commits_that_it_lacks(project, tmp_path_factory):
    commit_with(project, 800)
    commit_with(project, 1100, accepted=True)
    project.commit()
    clone = tmp_path_factory.mktemp("clone")
    project.git("clone", "-q", "--depth=1", project.root.as_uri(), clone)
    commit_with(project, 400)
    assert project.reference(clone) == [1100]


def test_a_trunk_with_an_unusual_name_works(project):
    project.git("checkout", "-qb", "develop")
    commit_with(project, 900)
    commit_with(project, 800)
    assert project.reference() == [800]


def test_without_git_the_order_is_that_of_the_runs(project, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert revision(project.root) == Revision()
    project.store(make_run(800))
    project.store(make_run(1100), accepted=True)
    project.store(make_run(1099))
    assert project.reference() == [1099]


def test_a_revision_names_commit_branch_and_changes(tmp_path, monkeypatch):
    repository = Repository(tmp_path)
    assert revision(tmp_path) == Revision()
    (tmp_path / "HEAD").write_text("a file with an awkward name")
    commit = repository.commit()
    (tmp_path / "untracked.log").touch()
    assert revision(tmp_path) == Revision(commit, "main", "2023-11-14T22:16:20+00:00", dirty=False)

    repository.git("checkout", "-q", "--detach")
    (tmp_path / "HEAD").write_text("changed")
    monkeypatch.setenv("CI_COMMIT_REF_NAME", "feature/x")
    monkeypatch.setenv("CI_COMMIT_SHA", "some other checkout's")
    assert (revision(tmp_path).branch, revision(tmp_path).dirty) == (None, True)
    monkeypatch.setenv("CI_COMMIT_SHA", commit)
    assert revision(tmp_path).branch == "feature/x"
