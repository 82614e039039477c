# Installs the Debian packages that its arguments name. The mirrors' files lie beside it, and stay out of the layer.
set -eu
here=$(dirname "$0")
command -v apt-get >/dev/null || { echo "The base image has no apt-get, which apt and ssh need." >&2; exit 1; }
work=$(mktemp -d)
chmod 755 "$work"
mkdir -p "$work/lists/partial" "$work/archives/partial"
export DEBIAN_FRONTEND=noninteractive APT_CONFIG="$work/apt.conf"
cat >"$APT_CONFIG" <<END
Dir::State::Lists "$work/lists";
Dir::Cache "$work";
END
if [ -e "$here/sources.list" ]; then
    . /etc/os-release
    if [ -n "${UBUNTU_CODENAME:-}" ]; then
        sed "s/@CODENAME@/$UBUNTU_CODENAME/" "$here/ubuntu.list"
    else
        sed "s/@CODENAME@/${VERSION_CODENAME:-stable}/" "$here/sources.list"
    fi >"$work/sources.list"
    echo "Dir::Etc::SourceList \"$work/sources.list\"; Dir::Etc::SourceParts \"-\";" >>"$APT_CONFIG"
fi
if [ -e "$here/ca.crt" ]; then
    cat "$here/ca.crt" /etc/ssl/certs/ca-certificates.crt >"$work/ca.crt" 2>/dev/null || true
    echo "Acquire::https::CaInfo \"$work/ca.crt\";" >>"$APT_CONFIG"
fi
# One dead source fails the update, though the others may hold all that is needed.
apt-get -q update || true
apt-get -qy --no-install-recommends install "$@"
# OpenSSH's package makes host keys, which everyone with the image would share. Each node makes its own.
rm -rf "$work" /etc/ssh/ssh_host_*
