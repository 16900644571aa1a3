import numpy as np
from toys import POINT, QUICK

import smerl
from smerl.agents.methods.sac_set import member_seeds
from smerl.cli.printing import print_summary


def test_each_member_is_the_sac_run_of_its_seed_and_the_cost_is_stated(capsys):
    smerl.train("sac-set", task=POINT, out="set", seed=3, members=2, steps=300, **QUICK)
    members = smerl.train("sac-set", task=POINT, out="set", seed=3, members=2, steps=400, **QUICK)
    seen = np.random.default_rng(0).normal(size=(4, 2))
    for member, seed in zip(members, member_seeds(3, 2), strict=True):
        [alone] = smerl.train("sac", task=POINT, out=f"sac{seed}", seed=seed, steps=400, **QUICK)
        assert np.array_equal(member.predict(seen)[0], alone.predict(seen)[0])
    assert np.array_equal(members[1:][0].predict(seen)[0], alone.predict(seen)[0])

    print_summary(members)
    assert "the set cost 800" in capsys.readouterr().out
    rows = smerl.evaluate("set", out="out", shifts={}, episodes=1, progress=False)
    assert all("cost=2x-steps" in row.variant for row in rows)
    assert members.summary.warnings == []


def test_the_sets_of_two_seeds_share_no_member():
    assert len({own for seed in range(20) for own in member_seeds(seed, 5)}) == 100
    assert member_seeds(7, 5)[0] == 7
