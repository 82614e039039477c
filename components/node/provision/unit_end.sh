# Arguments: FOLDER UNIT LINK --user|--system [COMMAND...]. Once the run in that folder has ended, its unit removes
# itself. A folder that is not there may only be on a disk that is not mounted yet.
if [ -d "$1" ] && [ ! -e "$1/scratch/saved.json" ]; then
    # After a failure, systemd would go on restarting it from memory, or call the host degraded.
    systemctl "$4" stop --no-block "${2##*/}"
    systemctl "$4" reset-failed "${2##*/}"
    rm -f "$2" "$3"
    shift 4
    exec "$@"
fi
