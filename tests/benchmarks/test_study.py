import gymnasium as gym
import pytest
from gymnasium.utils.env_checker import check_env

from benchmarks import store
from benchmarks.study import __main__ as study
from benchmarks.study import plan
from benchmarks.study.runs import train_missing
from ppo import load_config


def test_the_plan_keeps_choosing_and_scoring_apart():
    held_out = {task.env for task in plan.HELD_OUT}
    for run in plan.STAGES["ablation"]:
        assert run.task.env not in held_out
        assert run.seed not in plan.FINAL_SEEDS
    assert {run.variant for run in plan.STAGES["ablation"]} == plan.VARIANTS.keys() - {"defaults 1"}


def test_every_variant_is_a_config_of_its_own():
    configs = [load_config(None, overrides.split()) for overrides in plan.VARIANTS.values()]
    written = {config.model_dump_json(exclude_unset=True) for config in configs}
    assert len(written) == len(plan.VARIANTS)


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric)")
@pytest.mark.parametrize("name", ["Inventory-v0", "Battery-v0", "Catch-v0"])
def test_the_studys_envs_keep_gymnasiums_contract(name):
    env = gym.make(plan.OWN + name).unwrapped
    check_env(env, skip_render_check=True)
    assert env.reset(seed=0)[0] in env.observation_space


@pytest.mark.soak
def test_a_stored_run_is_not_trained_again(tmp_path, monkeypatch, capsys, warm_processes):
    monkeypatch.setattr(store, "FOLDER", tmp_path)
    runs = [plan.Run(plan.Task("CartPole-v1", 64, 2), "defaults 2", seed) for seed in (0, 1)]
    (tmp_path / "study.csv").write_text(
        "env,steps,variant,seed,score,seconds,findings,curve\nCartPole-v1,64,defaults 2,0,-7,1,,\n"
    )
    train_missing(runs, jobs=1)
    old, new = store.read("study")
    assert (old["score"], new["seed"]) == ("-7", "1")
    study.summarize(runs)
    assert f"| {(float(new['score']) - 7) / 2:.5g} " in capsys.readouterr().out
