# digests FILE...: a line for each, which starts with its SHA-256.
for file; do
  sha256sum <"$file" || echo unreadable
done
