"""The conformance suite's driver. test/e2e/conformance/README.md has its protocol."""

import sys

if sys.argv[1:] == ["--asyncio"]:
    from form_asyncio import main
else:
    from form_blocking import main

main()
