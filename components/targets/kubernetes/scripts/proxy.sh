# proxy SOCKET KUBECTL...: serves until standard input ends. It must lead a process group of its own.
socket=$1
shift
"$@" --unix-socket="$socket" </dev/null &
read -r _
rm -f "$socket"
rmdir "${socket%/*}"
kill -s TERM -- "-$$"
