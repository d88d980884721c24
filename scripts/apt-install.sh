#!/bin/sh
# Install Debian packages, through sudo unless run as root: apt-install.sh PACKAGE...
set -eu
[ "$(id -u)" = 0 ] && sudo= || sudo=sudo
echo "Installing $* with apt-get"
$sudo apt-get update -qq
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >/dev/null
