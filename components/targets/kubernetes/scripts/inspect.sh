# inspect SCRATCH: in the pod of node 0, what node/launch/hangs/questions.py does elsewhere.
cd "$1"/launch-*/scratch/stacks 2>/dev/null || exit 0
: >"question-$$"
for _ in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15; do
    [ -s "question-$$" ] || sleep 1
done
cat "question-$$"
rm -f "question-$$"
