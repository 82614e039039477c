# read FILE: prints nothing if there is none.
[ ! -e "$1" ] || cat "$1"
