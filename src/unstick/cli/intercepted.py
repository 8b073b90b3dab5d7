"""The script that an intercepted compiler turns into: `python -I -S intercepted.py SYS_PATH COMPILER ARGS...`.

Python runs isolated, so that nothing in the build's environment can break it or slow it down.
"""

import sys

if __name__ == "__main__":
    sys.path += sys.argv[1].split(":")
    sys.argv[:2] = ["unstick", "--"]

    from unstick.cli import main

    sys.exit(main())
