#!/bin/sh
# Install what the tests need from the system: g++ for Horovod, and Chromium for the dashboard.
set -eu
missing=
command -v g++ >/dev/null || missing=g++
if ! command -v chromium >/dev/null && ! command -v chromium-browser >/dev/null; then
  # Ubuntu's is a snap. Elsewhere, the tests take Chrome or Playwright's own Chromium, or else skip.
  if grep -qs '^ID=debian' /etc/os-release; then missing="$missing chromium"; fi
fi
[ -z "$missing" ] || sh "$(dirname "$0")/apt-install.sh" $missing
