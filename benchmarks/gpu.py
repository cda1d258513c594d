"""Times the graph engine against the eager one, on the example GPU simulator."""

import argparse
from pathlib import Path

from benchmarks.contender import run_config
from benchmarks.race import print_table, race

EXAMPLE = str(Path(__file__).resolve().parent.parent / "examples" / "tensor_env.yaml")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="on cpu, the compiled engine stands in")
    device = parser.parse_args().device
    common = [f"run.device={device}", f"env.kwargs.device={device}", "env.kwargs.num_envs=4096"]
    engines = ("eager", "compiled" if device == "cpu" else "graph")
    entries = {name: (run_config, EXAMPLE, [*common, f"run.engine={name}"]) for name in engines}
    results = race(entries, rounds=3, seconds=2.0)
    updates = {name: figures["speed"] / figures["update"] for name, figures in results.items()}
    rows = [
        [name, f"{figures['speed']:,.0f}", f"{updates[name] / updates['eager']:.2f}"]
        for name, figures in results.items()
    ]
    print_table(["engine", "steps/s", "update speed, x eager"], rows)


if __name__ == "__main__":
    main()
