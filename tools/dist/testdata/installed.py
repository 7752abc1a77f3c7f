"""Uses the installed wheel, with none of its optional dependencies."""

import sys
from importlib.resources import files

import decree
from decree import ops, workflow

assert files(decree).joinpath("py.typed").is_file(), "the wheel hides its types"
assert callable(workflow.define)
with decree.Client(sys.argv[1]) as client:
    client.execute(ops.add("python", 9007199254740993), name="python")
