# Arguments: FOLDER [COMMAND...]. Runs the command in that folder, or else the best shell that there is.
cd "$1" || exit
shift
if [ $# -gt 0 ]; then
    exec "$@"
fi
if command -v bash >/dev/null; then
    exec bash
fi
exec sh
