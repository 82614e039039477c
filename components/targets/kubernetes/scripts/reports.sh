# reports FOLDER: of each execution there, a line for its output folder, its origin, and each node's first start and last report.
cd "$1" 2>/dev/null || exit 0
for file in */output */logs/origin.json */logs/node-*.starts */logs/node-*.json; do
  [ ! -e "$file" ] || printf '%s\t%s\n' "$file" "$(head -n 1 "$file" 2>/dev/null)"
done
