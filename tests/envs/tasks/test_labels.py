from pathlib import Path

import pytest

from ppo import PPOWarning
from ppo.envs.tasks.labels import read_labels

CLEAN = 'target,coin,weight,sentence\nred,true,0.5,"go, café"\nblue,false,2,stop\n'


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").replace(" ", "\xa0").encode(),
        "Target\tCOIN\tweight\tsentence\nRed\tTRUE\t.5\tgo, café\nBLUE\tno\t2\tstop".encode(
            "utf-16"
        ),
        "sep=;\nMy tasks, v2;\n\n target ;coin;weight;sentence;\n;;;\nred;true;0,5;go, café;\n\n"
        "blue ;false;2;stop;\n;;;\n".encode(),
    ],
)
def test_a_csv_as_people_save_it(content):
    Path("saved.csv").write_bytes(content)
    assert {name: column.tolist() for name, column in read_labels(Path("saved.csv")).items()} == {
        "target": ["red", "blue"],
        "coin": [True, False],
        "weight": [0.5, 2],
        "sentence": ["go, café", "stop"],
    }


def test_one_bad_cell_among_numbers_is_pointed_out():
    Path("labels.csv").write_text("target,coin\n1.0,0\n2,#DIV/0!\n1e0,1\n")
    with pytest.warns(PPOWarning, match=r"labels\.csv:3 has '#DIV/0!' in the column coin"):
        assert read_labels(Path("labels.csv"))["target"].tolist() == [1, 2, 1]
