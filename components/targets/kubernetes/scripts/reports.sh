# reports FOLDER: what the nodes left there on ending, a line each.
cat "$1"/node-*.json 2>/dev/null || true
