import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_selections import clear_rate
from scipy import stats

from smerl import InputError
from smerl.harness import Contenders, Equal, Evidence, Selector
from smerl.registry import EPISODE_SELECTORS

outcomes = st.lists(st.floats(-1e6, 1e6), min_size=30, max_size=30)
any_selector = st.sampled_from(list(EPISODE_SELECTORS.values()))


@given(any_selector, st.integers(1, 6), st.integers(0, 24), outcomes)
def test_a_selector_tries_everyone_and_keeps_to_its_budget(kind, candidates, spare, answers):
    stream = iter(answers)
    evidence = kind(candidates, candidates + spare).run(lambda *_: next(stream))
    assert all(evidence.outcomes)
    assert evidence.episodes <= candidates + spare
    assert 0 <= evidence.confidence <= 1


@given(any_selector, st.lists(st.integers(-1000, 1000), min_size=1, max_size=6, unique=True), st.integers(6, 30))
def test_without_noise_the_best_is_chosen(kind, values, budget):
    assert kind(len(values), budget).run(lambda candidate, _: values[candidate]).chosen == np.argmax(values)


@given(kind=any_selector, answers=outcomes, pause=st.integers(0, 9))
def test_a_saved_selector_goes_on_as_if_never_stopped(tmp_path_factory, kind, answers, pause):
    path, selector = tmp_path_factory.getbasetemp() / "selector.json", kind(3, 12, minimum=0.0)
    for answer in answers[:pause]:
        selector.tell(selector.ask(), answer)
    selector.save(path)
    rest, whole = iter(answers[pause:]), iter(answers)
    assert Selector.load(path).run(lambda *_: next(rest)) == kind(3, 12, minimum=0.0).run(lambda *_: next(whole))


def test_the_papers_rule_gives_equal_rollouts():
    assert [len(own) for own in Equal(5, 12).run(lambda candidate, _: candidate).outcomes] == [2] * 5


def test_contenders_get_the_episodes_and_so_the_regret_is_lower():
    means, rng = np.array([-1200, -1100, -1000, -400, -200]), np.random.default_rng(0)

    def draws(kind):
        return [kind(5, 15).run(lambda candidate, _: rng.normal(means[candidate], 200)) for _ in range(1500)]

    ours, equal = draws(Contenders), draws(Equal)
    assert np.mean([len(e.outcomes[3] + e.outcomes[4]) for e in ours]) > 10
    assert np.mean([means[e.chosen] for e in ours]) > np.mean([means[e.chosen] for e in equal])


def test_confidence_is_the_lowest_that_a_test_gives():
    a, b = [5.0, 7.0, 6.5, 6.0], [4.0, 5.5]
    assert Evidence([a, b], 0).confidence == pytest.approx(1 - 4 * stats.ttest_ind(a, b, alternative="greater").pvalue)
    assert Evidence([[1] * 4, [0] * 2], 0).confidence == pytest.approx(1 - (2 / 3) ** 4 * (1 / 3) ** 2)
    assert Evidence([[1] * 7 + [0], [0] * 2], 0).confidence == pytest.approx(1 - 2 * 3 / 45)


@pytest.mark.parametrize("returns", ["normal", "skewed down", "30% falls"])
@pytest.mark.parametrize("case", [(2, 2, 10), (5, 2, 12)])
def test_identical_candidates_are_seldom_called_clear(returns, case):
    assert clear_rate("contenders", returns, *case, selections=400) <= 0.05


@pytest.mark.parametrize(("candidates", "budget"), [(2, 6), (2, 10), (3, 10), (4, 10), (5, 12), (5, 30), (10, 22)])
def test_a_plainly_best_candidate_is_clear(candidates, budget):
    assert clear_rate("contenders", "normal", candidates, 1, budget, selections=10) == 1


def test_a_budget_that_cannot_be_clear_is_named():
    evidence = Contenders(5, 10).run(lambda candidate, _: 100 * candidate)
    assert evidence.chosen == 4 and "takes 12 or more" in str(evidence)


@pytest.mark.parametrize(
    ("seen", "verdict", "words"),
    [
        ([[-70, -71, -69], [-300, -310, -305]], "clear", "clearly the best"),
        ([[-70, -71], [-300, -310]], "too-close", "takes 6 or more"),
        ([[-70, -90], [-75, -88]], "too-close", "Too close to call"),
        ([[-70], [-300]], "too-close", "Too close to call"),
        ([[-0.1] * 3, [-0.1] * 2], "too-close", "Too close to call"),
        ([[-900, -901], [-1400, -1401]], "none-works", "No candidate works"),
    ],
)
def test_the_verdict_is_said_plainly(seen, verdict, words):
    evidence = Evidence(seen, 0, minimum=-800)
    assert evidence.verdict == verdict
    assert words in str(evidence)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: Contenders(5, 4), "cannot try each of 5"),
        (lambda: Contenders(5, -1), "budget"),
        (lambda: Contenders(5, 10**9), "10,000"),
        (lambda: Contenders(0, 5), "candidates"),
        (lambda: Contenders(2, 5).tell(2, 1.0), "from 0 to 1"),
        (lambda: Contenders(2, 5).tell(0, float("nan")), "finite"),
        (lambda: Contenders(2, 5).evidence(), "not been tried"),
    ],
)
def test_misuse_is_refused(misuse, message):
    with pytest.raises(InputError, match=message):
        misuse()


def test_a_candidate_that_stumbles_once_gets_another_episode():
    evidence = Contenders(2, 10).run(lambda candidate, tried: -1000 if (candidate, tried) == (1, 0) else -70)
    assert len(evidence.outcomes[1]) >= 2
    assert Evidence([[-70, -71, -70], [-1000]], 0).verdict == "too-close"
