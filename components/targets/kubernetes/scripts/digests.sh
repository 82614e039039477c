# digests FILE...: the SHA-256 and the name of each that exists, both ended by a zero byte.
for file; do
  [ ! -e "$file" ] || printf '%s\0%s\0' "$(sha256sum <"$file")" "$file"
done
