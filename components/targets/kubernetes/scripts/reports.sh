# reports FOLDER...: of each execution in each, a line for its output folder, its origin, and each node's first start and
# last report. An empty line ends a folder.
for folder; do
  if cd "$folder" 2>/dev/null; then
    for file in */output */logs/origin.json */logs/node-*.starts */logs/node-*.json; do
      [ ! -e "$file" ] || printf '%s\t%s\n' "$file" "$(head -n 1 "$file" 2>/dev/null)"
    done
  fi
  echo
done
