# Arguments: FOLDER UNIT LINK [COMMAND...]. Once the run in that folder has ended, its unit removes itself.
# A folder that is not there may only be on a disk that is not mounted yet.
if [ -d "$1" ] && [ ! -e "$1/scratch/saved.json" ]; then
    rm -f "$2" "$3"
    shift 3
    exec "$@"
fi
