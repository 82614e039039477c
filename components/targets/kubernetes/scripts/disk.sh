# disk VERB ARGUMENT...: what node/provision/disk.py does on other targets.
set -e -o pipefail
verb=$1 form='%f %s %Y %y %n'
shift
if [ "$verb" = walk ]; then
  [ -d "$1" ] || { echo none; exit; }
  cd "$1"
  [ ! -r "$2" ] || exec 3<"$2"
  # A running job may delete a file at any moment, and that is no error.
  { said=$(find . ! -type d -exec stat -c "$form" {} + 2>&1 >&4) || true; } 4>&1
  ! printf %s "$said" | grep -v 'No such file' >&2 || exit 1
  exit
fi
while [ $# != 0 ]; do
  case $verb in
    stamps) stat -c "$form" "$1" 2>/dev/null || true ;;
    read)
      [ ! -e "$1" ] || dd if="$1" bs=65536 skip="$2" count="$3" iflag=skip_bytes,count_bytes status=none | base64
      printf .
      shift 2 ;;
    digests) sha256sum <"$1"; printf '\0' ;;
    targets) readlink "$1"; printf '\0' ;;
    sizes) [ ! -e "$1" ] || du -sk "$1"; printf '\0' ;;
    remove) rm -rf "$1"; rmdir "${1%/*}" 2>/dev/null || true ;;
  esac
  shift
done
