# unframe COMMAND...: feeds it from frames, each after a line that gives its length. A length of 0 ends them.
set -o pipefail
while read -r size || { echo "the transfer was cut short" >&2; exit 1; }; [ "$size" != 0 ]; do
  dd bs="$size" count=1 iflag=fullblock 2>/dev/null || exit
done | "$@"
