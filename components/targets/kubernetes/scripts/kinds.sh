# kinds PATH...: a word for each.
for path; do
  if [ -f "$path" ]; then echo file
  elif [ -d "$path" ]; then echo folder
  elif [ -e "$path" ] || [ -L "$path" ]; then echo other
  else echo none
  fi
done
