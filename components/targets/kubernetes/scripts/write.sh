# write FILE: from standard input, all at once. The job's image decides which user needs its folders.
(umask 0 && mkdir -p "${1%/*}") && cat >"$1.new" && mv "$1.new" "$1"
