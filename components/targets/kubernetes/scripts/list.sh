# list FOLDER: prints nothing if there is none.
cd "$1" 2>/dev/null || exit 0
ls
