import json
import re
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from samples import patients, without, write_table
from tiny_studies import OTHER_TABLE, TABLE, experiment, study
from toys import CHEETAH, POINT

from smerl.agents.defaults import SHARED
from smerl.errors import InputError
from smerl.studies.executors.executor import Failure
from smerl.studies.jobs import EvaluationJob, TrainingJob
from smerl.studies.running import preview_study

in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=10)
seed_lists = st.lists(st.integers(0, 5), min_size=1, max_size=3, unique=True)
gamma_lists = st.lists(st.sampled_from([0.1, 0.2, 0.3, 0.4]), min_size=2, max_size=3, unique=True)


def jobs(*parts, kind=(TrainingJob, EvaluationJob), **more):
    return {
        name: job for name, job in preview_study(study(*parts, **more), out="out").jobs.items() if isinstance(job, kind)
    }


def records(*parts, **more):
    return [job.record for job in jobs(*parts, kind=TrainingJob, **more).values()]


def supervised(lines):
    return f'[[experiment]]\nmethods = ["erm"]\n{lines}\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds = [0", "not valid TOML"),
        ("", "at least one [[experiment]]"),
        ('[experiment]\ntask = "x"', "double brackets"),
        ("sedes = [0]\n" + experiment(), "Did you mean 'seeds'"),
        (experiment() + experiment("bugdet = 3"), "experiment 2: Unknown key 'bugdet'. Did you mean 'budget'"),
        (experiment("gamma = 0.5"), "settings go in `config`"),
        (experiment(methods=["sca"]), "Did you mean 'sac'"),
        (experiment(methods=[]), "methods is empty"),
        (experiment(task="smerl/PointGaol-v0"), "PointGoal"),
        ('[[experiment]]\nmethods = ["sac"]', "needs a task or data"),
        (experiment('data = "toy"'), "either task or data"),
        (experiment("config.gama = 0.5"), "Did you mean 'gamma'"),
        (experiment("config.alpha = 1"), "Unknown setting of sac 'alpha'"),
        ("config.alpha = 1\n" + experiment(), "Unknown setting of sac 'alpha'"),
        (experiment("config.sac.alpha = 1", ["sac", "smerl"]), "Unknown setting of sac 'alpha'"),
        (experiment("config.smrel.alpha = 1", ["sac", "smerl"]), "Did you mean 'smerl'"),
        (experiment("config = 3"), "config must be a table"),
        (experiment("grid.gamma = 0.5"), "A grid lists the values"),
        (experiment("grid.gamma = [0.5, 7]"), "gamma must be"),
        (experiment("grid.gamma = [0.5]\nconfig.gamma = 0.5"), "both config and grid"),
        (experiment('decide = "valdation"'), "Did you mean 'validation'"),
        (experiment('decide = "shifts"\ngrid.gamma = [0.1, 0.2]', shifts="[]"), "at least one shift"),
        (experiment("seeds = 3"), "must be a list"),
        (experiment("seeds = [-1]"), "seed must be"),
        (experiment(shifts="{ obstcle = [1] }"), "Did you mean 'obstacle'"),
        (experiment("shift_options.motor = 3"), "motor must be a table"),
        (experiment("budget = 3", ["smerl"]), "budget"),
        (experiment("budget = 3\nbudgets = [3]"), "either budget or budgets"),
        (experiment('selectors = ["eqal"]'), "Did you mean 'equal'"),
        (experiment('suite = "absent.toml"'), "Cannot read"),
        (experiment('suite = "$SMERL_UNSET/a.toml"'), "variable SMERL_UNSET"),
        (experiment() + experiment("episodes = 3"), "separate studies"),
        (experiment() + experiment("shift_options.motor.motors = [1]"), "separate studies"),
        (experiment("\n".join(f"grid.{x} = {list(range(1, 1001))}" for x in ("steps", "envs", "n_step"))), "100,000"),
    ],
)
def test_a_bad_study_is_refused_with_its_cause(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        jobs(text)
    assert not Path("out").exists()


def test_the_most_specific_setting_wins_and_a_shared_one_goes_to_the_methods_that_have_it():
    top = (
        "config.gamma = 0.1\nconfig.tau = 0.1\nconfig.smerl.tau = 0.2\nconfig.smerl.n_step = 1\ngrid.epsilon = [1, 2]\n"
    )
    own = "config = { alpha = 3, n_step = 2, epsilon = 0.5, sac = { gamma = 0.3 } }"
    sac, smerl = (record.config for record in records(top, experiment(own, ["sac", "smerl"])))
    assert (sac["gamma"], sac["tau"], "alpha" in sac) == (0.3, 0.1, False)
    assert [smerl[name] for name in ("gamma", "tau", "n_step", "alpha", "epsilon")] == [0.1, 0.2, 2, 3, 0.5]


def test_an_experiment_overrides_defaults_under_either_spelling():
    top = f'task = "{POINT}"\nmethods = ["sac"]\nbudgets = [3, 4]\nshifts = ["push"]\n'
    own = f'[[experiment]]\n[[experiment]]\ntasks = ["{CHEETAH}"]\nbudget = 7'
    found = [(j.training.record.problem, j.config.budget) for j in jobs(top, own, kind=EvaluationJob).values()]
    assert found == [(POINT, [3, 4]), (CHEETAH, 7)]


def test_a_suite_is_found_beside_the_study_and_can_be_added_to():
    study("shifts = { push = [1], motor = [2] }\nshift_options.motor.motors = [1]", path="in/suite.toml", start="")
    (job,) = jobs(experiment('suite = "suite.toml"'), path="in/study.toml", kind=EvaluationJob).values()
    assert (job.config.shifts, job.config.shift_options) == (
        {"push": [1], "motor": [10]},
        {"motor": {"motors": [1]}},
    )


def test_only_what_decides_a_result_names_its_job():
    plain = jobs(experiment("config.gamma = 1")).keys()
    assert jobs(experiment("config = { checkpoint_every = 7, gamma = 1.0 }")).keys() == plain
    assert not jobs(experiment("config.gamma = 0.5")).keys() & plain
    for change in ("budget = 3", "evaluation_seed = 1", "shift_options.motor.motors = [1]"):
        assert [name.split()[0] for name in jobs(experiment(f"config.gamma = 1\n{change}")).keys() - plain] == [
            "evaluate"
        ]


def test_a_list_of_files_is_one_data_set_and_datasets_are_several(monkeypatch, tmp_path):
    for name in "ab":
        Path(f"{name}.csv").write_text(TABLE)
    monkeypatch.setenv("OWN_DATA", str(tmp_path))
    assert len(records(supervised('data = ["a.csv", "$OWN_DATA/b.csv"]\nlabel = "y"'), start="")) == 1
    several = 'datasets = ["toy", ["../a.csv", "../b.csv"], { data = "../a.csv", name = "own" }]'
    problems = [record.problem for record in records(supervised(several), start="", path="in/study.toml")]
    assert (len(set(problems)), problems[0], problems[2]) == (3, "toy", "own")


def test_a_grid_over_problems_has_no_winner_among_them():
    lines = 'data = "toy"\ngrid = { correlation = [0.9, 1.0], steps = [1, 2] }'
    entries = preview_study(study(supervised(lines), start=""), out="out").entries
    assert [[point.job.training.record.data.flags["correlation"] for point in e.points] for e in entries] == [
        [0.9] * 2,
        [1] * 2,
    ]


def test_a_misspelt_column_or_a_missing_need_stops_the_study_before_it_starts():
    Path("a.csv").write_text(TABLE.replace("x,y", "x,outcome"))
    with pytest.raises(InputError, match="Did you mean 'outcome'"):
        jobs(supervised('data = "a.csv"\nlabel = "outcom"'), start="")
    with pytest.raises(InputError, match=r"divdis.*target"):
        jobs(supervised('data = "a.csv"\nlabel = "outcome"').replace("erm", "divdis"), start="")


def test_data_that_changes_midway_is_not_trained_under_the_old_name():
    Path("a.csv").write_text(TABLE)
    (job,) = jobs(supervised('data = "a.csv"'), start="", kind=TrainingJob).values()
    Path("a.csv").write_text(OTHER_TABLE)
    with pytest.raises(InputError, match="changed after"):
        job(print)


def test_a_worker_with_other_defaults_does_not_train_under_the_old_name(monkeypatch):
    (job,) = jobs(experiment(), kind=TrainingJob).values()
    monkeypatch.setitem(SHARED[POINT], "gamma", 0.123)
    with pytest.raises(InputError, match="another default for gamma"):
        job(print)


def test_data_counts_by_its_contents_and_not_by_its_place():
    def names(folder, training=TABLE, scored=OTHER_TABLE):
        Path(folder).mkdir()
        Path(folder, "a.csv").write_text(training)
        Path(folder, "b.csv").write_text(scored)
        return jobs(supervised('data = "a.csv"\nevaluate_on = "b.csv"'), start="", path=f"{folder}/study.toml").keys()

    first, longer = names("first"), TABLE + "60,0\n"
    assert names("moved") == first
    assert not names("retrained", training=longer) & first
    assert [name.split()[0] for name in names("rescored", scored=longer) - first] == ["evaluate"]


@in_one_folder
@given(seed_lists, seed_lists, gamma_lists, gamma_lists)
def test_experiments_together_need_the_union_of_their_jobs(seeds, other_seeds, gammas, other_gammas):
    first, second = (
        experiment(f'seeds = {own}\ngrid.gamma = {values}\ndecide = "none"', shifts="[]")
        for own, values in ((seeds, gammas), (other_seeds, other_gammas))
    )
    assert len(jobs(first)) == 2 * len(seeds) * len(gammas)
    assert jobs(first, second).keys() == jobs(first).keys() | jobs(second).keys() == jobs(second, first).keys()


class Pretender:
    """Ends jobs in a random order. A run's validation score is its gamma."""

    def __init__(self, random, broken):
        self.random, self.broken, self.waiting, self.ended = random, broken, [], []

    def submit(self, job):
        assert isinstance(job, TrainingJob) or job.training.done()
        self.waiting.append(job)

    def finished(self):
        while self.waiting:
            self.ended.append(job := self.waiting.pop(self.random.randrange(len(self.waiting))))
            folder, record = job.training.folder, job.training.record
            if record.config["gamma"] == self.broken:
                yield job, Failure("broken")
                continue
            folder.path.mkdir(parents=True, exist_ok=True)
            folder.write_record(record)
            folder.weights.touch()
            folder.summary.write_text(json.dumps({"returns": [record.config["gamma"]]}))
            yield job, None


@in_one_folder
@given(seed_lists, seed_lists, gamma_lists, st.sampled_from([None, 0.4]), st.randoms(use_true_random=False))
def test_in_any_order_only_the_best_point_that_trained_goes_on(seeds, tuning, gammas, broken, random):
    shutil.rmtree("out", ignore_errors=True)
    path = study(experiment(f"seeds = {seeds}\ntuning_seeds = {tuning}\ngrid.gamma = {gammas}", shifts="[]"))
    schedule, executor = preview_study(path, out="out"), Pretender(random, broken)
    schedule.run(executor, lambda _: None)

    def ended(kind):
        own = [job.training.record for job in executor.ended if isinstance(job, kind)]
        return sorted((record.config["gamma"], record.seed) for record in own)

    winners = {(max(set(gammas) - {broken}), seed) for seed in seeds}
    assert ended(EvaluationJob) == sorted(winners)
    assert ended(TrainingJob) == sorted(winners | {(gamma, seed) for gamma in gammas for seed in tuning})
    assert (len(schedule.failures), schedule.unfinished) == (len(tuning) * (broken in gammas), set())


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([experiment("episodes = 3"), experiment('episodes = 4\ntag = "b"', ["smerl"])], "separate studies"),
        ([supervised('data = "toy"\ngrid.checkpoint = ["val-loss", "last"]')], "different scales"),
        ([supervised('data = "toy"\nname = "t"\ngrid.correlation = [0.5, 1]')], "different data"),
        ([supervised('data = "toy"\nshifts = { correlation = [5] }')], "from 0 to 1"),
        ([supervised('data = "toy"\nshifts = { correlation = 2024-01-01 }')], "A level of correlation"),
        ([supervised('data = "toy"\nconfig.model = "absent:net"')], "Cannot load model"),
        ([supervised('data = "a.csv"\nlabel = "state"\ndecide = "shifts"\ngrid.steps = [1, 2]')], "needs at least one"),
        ([supervised('data = "a.csv"\nlabel = "state"\nevaluate_on = "bare.csv"')], "has no labels"),
        ([supervised('data = ["a.csv", "west.csv"]\nlabel = "state"\nhold_out = "west"\nshifts = "wes"')], "'west'"),
        ([experiment('evaluate_task = "Pendulum-v1"', shifts="[]")], "other observations"),
    ],
)
def test_what_would_mislead_or_fail_late_is_refused_at_once(parts, message):
    for seed, name in enumerate(["a.csv", "west.csv"]):
        write_table(name, patients(seed=seed))
    write_table("bare.csv", without(patients(), "state"))
    with pytest.raises(InputError, match=message):
        jobs(*parts, start="")


def test_each_default_at_the_top_reaches_an_experiment_that_sets_its_neighbour():
    top = "shift_options = { motor = { motors = [0] }, obstacle = { x = 1 } }\n"
    [job] = jobs(
        top + f'[[experiment]]\ntask = "{POINT}"\nmethods = "sac"\nshifts = "motor"', kind=EvaluationJob
    ).values()
    assert job.config.shift_options == {"motor": {"motors": [0]}}
    write_table("a.csv", patients()), write_table("b.csv", patients(seed=1))
    own = supervised('data = "a.csv"\nlabel = "state"\ndata_options.separator = ","')
    [job] = jobs('evaluate_on = "b.csv"\n' + own, start="", kind=EvaluationJob).values()
    assert [Path(path).name for path in job.config.data] == ["b.csv"]
