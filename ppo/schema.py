"""Print the JSON Schema of a config, with which an editor completes and checks the YAML.

example:
  ppo schema > ppo.schema.json

Then begin a config with the line: # yaml-language-server: $schema=ppo.schema.json
"""

import sys
from collections.abc import Sequence

from ppo.command import make_parser, run_command
from ppo.config.loading import shipped_folder


def main(argv: Sequence[str] | None = None) -> int:
    make_parser("schema", __doc__).parse_args(argv)
    return run_command(lambda: print((shipped_folder() / "schema.json").read_text(), end=""))


if __name__ == "__main__":
    sys.exit(main())
