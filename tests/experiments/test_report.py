import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ppo import PPOWarning
from ppo.__main__ import main
from ppo.experiments.groups import find_groups
from ppo.experiments.statistics import bootstrap_interval
from ppo.records.results_table import read_rows
from tests.harness import TINY, checkpoint, needs, read_json, same_weights, trained
from tests.toy_envs import Counter


def fake_run(name, seed, score, steps=(0, 10, 20), epochs=4, env="E"):
    run = Path("runs", name)
    run.mkdir(parents=True)
    config = {"env": {"id": env, "score_range": [0, 200]}, "ppo": {"epochs": epochs}}
    (run / "config.yaml").write_text(json.dumps(config | {"run": {"seed": seed}}))
    facts = {"status": "finished", "final": {"mean_return": score}}
    (run / "run.json").write_text(json.dumps({"status": "running"} if score is None else facts))
    rows = "".join(f"{step},{step * seed}\n" for step in steps)
    (run / "results.csv").write_text(f"step,eval_return\n{rows}99,1")  # the last is cut short


@pytest.fixture
def runs():
    for seed, score in enumerate([1, 2, 3, 4, 5, 6, 7, 100]):
        fake_run(f"a/{seed}", seed, score)
    fake_run("a/unfinished", 8, None, steps=(0, 10))
    fake_run("b", 0, 50, epochs=9)
    fake_run("c", 0, None, steps=(), env="=x|<b>$")


def test_the_table(runs, capsys):
    Path("runs/broken").mkdir()
    Path("runs/broken/run.json").write_text("{")
    with pytest.warns(UserWarning, match="runs/broken is left out"):
        find_groups(["runs"])
    Path("runs/broken/run.json").unlink()
    assert main(["report", "runs", "runs/b", "--csv", "t.csv", "--markdown", "t.md"]) == 0
    with open("t.csv", newline="") as file:
        odd, many, one = csv.DictReader(file)
    names = "config", "runs", "unfinished", "mean", "iqm", "normalized_score"
    assert [many[name] for name in names] == ["ppo.epochs=4", "8", "1", "16.0", "4.5", "0.08"]
    assert float(many["mean_low"]) < 4 < 39 < float(many["mean_high"])
    assert (one["mean"], one["mean_low"], odd["env"], odd["mean"]) == ("50.0", "", "'=x|<b>$", "")
    out = capsys.readouterr().out
    assert out == Path("t.md").read_text()
    assert r"=x\|\<b\>\$" in out
    assert "| 16 [" in out
    header, rule, *rows = out.splitlines()
    assert (header.split()[:4], set(rule), len(rows)) == (["|", "env", "|", "config"], {*"|-"}, 3)


def test_a_long_label_stays_whole_and_on_one_line(capsys):
    env = "[bold] :smile: " + "word " * 100 + "end"
    fake_run("a", 0, 1, env=env)
    assert main(["report", "runs"]) == 0
    assert capsys.readouterr().out.splitlines()[2].startswith(f"| {env} | 1 ")


def test_only_whole_rows_of_results_are_read():
    Path("results.csv").write_bytes(b"\xef\xbb\xbfa,b\r\n1,2\r\n3\r\n4,5,6\r\n7,8")
    with pytest.warns(PPOWarning, match="line 4 has more numbers than there are headings"):
        rows = read_rows(Path("results.csv"))
    assert rows == [{"a": "1", "b": "2"}, {"a": "3", "b": ""}]
    assert read_rows(Path("gone.csv")) == []


def test_the_interval_is_the_textbook_one_for_many_normal_scores():
    scores = np.random.default_rng(1).normal(size=400)
    half = 1.96 * scores.std() / 20
    assert bootstrap_interval(scores) == pytest.approx(
        scores.mean() + np.array([-half, half]), abs=0.005
    )


@needs("matplotlib")
def test_the_curve_follows_the_runs_that_have_got_that_far(runs):
    from ppo.experiments.curves import band

    steps, middle, low, high = band(find_groups(["runs/a"])[0], "step", "eval_return")
    assert (steps.tolist(), middle.tolist()) == ([0, 10, 20], [0, 40, 70])
    assert (low[1:] < middle[1:]).all() & (middle[1:] < high[1:]).all()
    assert main(["report", "runs", "-o", "curves.png"]) == 0
    assert len(Image.open("curves.png").getcolors(10**6)) > 50
    assert main(["report", "runs", "-o", "none.png", "--metric", "nothing"]) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("report gone", "there is no run folder gone"),
        ("report .", "there is no run in ."),
        ("train cartpole --jobs 2", "--jobs needs --seeds"),
        ("train cartpole env.kwargs.mass=1 --seeds 0 run.dir=x", "env.kwargs.mass"),
    ],
)
def test_bad_input(arguments, message, capsys):
    assert main(arguments.split()) == 2
    assert message in capsys.readouterr().err


class Picky(Counter):
    """Fails if its first seed is the one in the file `victim`."""

    def step(self, action):
        if Path("victim").exists() and self.seeds[0] == int(Path("victim").read_text()):
            raise RuntimeError("not this seed")
        return super().step(action)


@pytest.mark.filterwarnings("ignore::ppo.errors.PPOWarning")
@pytest.mark.usefixtures("warm_processes")
def test_seeds_train_side_by_side_fail_alone_and_resume_together(capsys):
    alone = trained("run.seed=3", env=Picky)
    Path("victim").write_text(str(trained("run.seed=4", env=Picky).collector.envs.envs[0].seeds[0]))
    arguments = [
        *TINY,
        f"env.id={__name__}:Picky",
        "run.dir=group",
        "--seeds",
        "3-4",
        "--jobs",
        "2",
    ]
    assert main(["train", *arguments]) == 1
    out, err = capsys.readouterr()
    assert ("seed-3: return 3" in out, "1 of 2 seeds failed: seed-4" in err) == (True, True)
    assert "not this seed" in Path("group/seed-4/train.log").read_text()
    assert same_weights(checkpoint("group/seed-3")["policy"], alone.policy.state_dict())
    Path("victim").unlink()
    assert main(["train", "--resume", "group"]) == 0
    assert "| 2    | 3 [3, 3]" in capsys.readouterr().out
    assert "resumes" not in read_json("group/seed-3")


def test_a_run_without_a_test_counts_as_finished(capsys):
    trained("eval.source=none run.dir=unscored")
    assert main(["report", "unscored"]) == 0
    assert capsys.readouterr().out.split()[-5:] == ["|", "CartPole-v1", "|", "1", "|"]
