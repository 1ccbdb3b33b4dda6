import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from vps.evaluation.statistics import auc, bootstrap, flip_test, mcnemar, pass_at, share_interval


def clustered(random, questions):
    """Two policies on four rotations of questions that differ widely in how hard they are."""
    a = random.random((questions, 4)) < random.beta(0.9, 0.3, (questions, 1))  # 75%
    b = random.random((questions, 4)) < random.beta(0.8, 0.2, (questions, 1))  # 80%
    return a.ravel().astype(float), b.ravel().astype(float), np.repeat(range(questions), 4).tolist()


def test_the_clustered_intervals_cover_95_percent_and_one_by_rows_does_not():
    random, trials = np.random.default_rng(1), 600
    covered = np.zeros(3)
    for _ in range(trials):
        a, b, groups = clustered(random, 200)
        intervals = [
            (bootstrap(b - a, groups, 1000), 0.05),
            (share_interval(a, groups), 0.75),
            (bootstrap(b - a, range(len(a)), 1000), 0.05),
        ]
        covered += [low <= truth <= high for (low, high), truth in intervals]
    paired, single, by_rows = covered / trials
    assert paired == pytest.approx(0.95, abs=0.02)
    assert single == pytest.approx(0.95, abs=0.02)
    assert by_rows < 0.85


def test_the_bootstrap_agrees_with_scipy_on_groups_of_unequal_size():
    random = np.random.default_rng(2)
    groups = random.integers(0, 150, 600)
    values = random.integers(-1, 2, 600) + groups % 2
    sums, sizes = np.bincount(groups, values), np.bincount(groups)
    theirs = stats.bootstrap(
        (sums[sizes > 0], sizes[sizes > 0]),
        lambda s, n, axis: s.sum(axis) / n.sum(axis),
        paired=True,
        method="percentile",
        rng=random,
    ).confidence_interval
    assert bootstrap(values, groups.tolist()) == pytest.approx(tuple(theirs), abs=0.005)


def test_one_group_has_no_error_bar_and_a_perfect_score_has_a_wide_one():
    assert bootstrap([1, 0, 1], "aaa") is None
    assert share_interval([1, 0, 1], "aaa") is None
    assert share_interval([1] * 10, range(10)) == pytest.approx((0.722, 1), abs=0.001)


@given(st.integers(0, 300), st.integers(1, 300))
def test_mcnemar_is_the_exact_binomial_test(wins, losses):
    assert mcnemar(wins, losses) == pytest.approx(stats.binomtest(wins, wins + losses).pvalue)


@pytest.mark.parametrize(("wins", "losses"), [(24, 12), (7, 15), (6, 0), (0, 0)])
def test_flipping_single_rows_is_mcnemars_test(wins, losses):
    differences = [1] * wins + [-1] * losses + [0] * 9
    p = flip_test(differences, range(len(differences)))
    assert p == pytest.approx(mcnemar(wins, losses), abs=0.01)


def test_mcnemar_without_discordant_rows():
    assert mcnemar(0, 0) == 1


scores = st.lists(st.sampled_from([0, 0.25, 0.5, 0.9, 1]), min_size=1, max_size=20)


@given(scores, scores)
def test_auc_counts_pairs(positives, negatives):
    pairs = [(p > n) + (p == n) / 2 for p in positives for n in negatives]
    assert auc(positives, negatives) == pytest.approx(np.mean(pairs))


def test_pass_at_k():
    assert [pass_at(k, 4, 1) for k in (1, 2, 4)] == [0.25, 0.5, 1]
    assert pass_at(4, 4, 0) == 0
