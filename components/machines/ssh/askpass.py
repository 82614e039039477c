"""Answers ssh's questions from the environment, so that no password is ever an argument."""

import json
import os
import sys

if __name__ == "__main__":
    # A host and its bastion each have a copy of this file, in a folder of their own.
    answers = json.loads(os.environ["TRAINUP_SSH_ANSWERS"])[os.path.dirname(sys.argv[0])]
    about_a_key = "passphrase" in sys.argv[1].lower()
    answer = answers["keyPassphrase" if about_a_key else "password"]
    if answer is None:
        sys.exit(1)
    sys.stdout.buffer.write(answer.encode() + b"\n")
