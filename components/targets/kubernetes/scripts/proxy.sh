# proxy FOLDER COMMAND...: on the user's machine, runs the command until standard input ends, as it does when trainup is
# killed too. A line there may name a further process, since kubectl can be a wrapper around the real one.
folder=$1
shift
"$@" &
trap '' INT HUP TERM
exec >&- 2>&-
read -r real
read -r _
pkill -P "${real:-$!}" # a login plugin that still waits for the user
kill $! $real
rm -rf "$folder"
wait
