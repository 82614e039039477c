# Installs the requirements that its arguments name. The mirrors' files lie beside it, and stay out of the layer.
set -eu
here=$(dirname "$0")
python=$(command -v python3 || command -v python) || {
    echo "The base image has no Python. Add python3-pip under apt." >&2
    exit 1
}
work=$(mktemp -d)
export PIP_BREAK_SYSTEM_PACKAGES=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_INPUT=1 PIP_ROOT_USER_ACTION=ignore
export NETRC="$here/netrc"
if [ -e "$here/ca.crt" ]; then
    cat "$here/ca.crt" "$("$python" -m pip._vendor.certifi)" >"$work/ca.crt"
    export PIP_CERT="$work/ca.crt" REQUESTS_CA_BUNDLE="$work/ca.crt"
fi
"$python" -m pip install --no-cache-dir --progress-bar off -r "$here/indexes.txt" "$@"
rm -rf "$work"
