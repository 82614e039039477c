# unpack FOLDER SCRATCH: a tar archive from standard input, by way of SCRATCH, so that no file is ever there in part.
set -e
trap 'cd / && rm -rf "$2"' EXIT
rm -rf "$2"
# The job's image decides which user needs the folders.
umask 0
mkdir -p "$2"
cd "$2"
tar -x -o -f -
find . -type d -print0 | xargs -0 -n 1 sh -c '
  mkdir -p "$0/$1" && find "$1" -maxdepth 1 -type f -print0 | xargs -0 -r sh -c "mv -f \"\$@\" \"\$0\"" "$0/$1"' "$1"
