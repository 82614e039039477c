# events SCRATCH: in the pod of node 0, its launcher's file. That is events-0.json, or 0.json from before events.
cat "$1"/launch-*/nodes/*0.json
