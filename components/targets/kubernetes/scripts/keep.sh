# keep MARK FILE...: renames each file that has been written to since MARK was.
mark=$1
shift
for file; do
  if [ "$file" -nt "$mark" ]; then
    count=1
    while [ -e "$file.kept-$count" ]; do count=$((count + 1)); done
    mv "$file" "$file.kept-$count" || exit
  fi
done
