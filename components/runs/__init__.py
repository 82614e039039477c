"""From a job and its code to a run, and the rules for what happens to runs. Nothing here knows a target."""
