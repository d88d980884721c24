#!/bin/sh
# Make sure that nasq, installed in a virtual environment, finds a redis-server: get-redis.sh FOLDER
set -eu
venv=$(cd "$1" && pwd)

found() {
  for name in redis-server valkey-server; do
    version=$(PATH="$venv/bin:$PATH" "$name" --version 2>/dev/null | sed -n 's/.* v=\([0-9]*\).*/\1/p')
    [ "${version:-0}" -ge 7 ] && return
  done
  return 1
}

found && exit
for conda in micromamba mamba conda; do
  command -v "$conda" >/dev/null || continue
  echo "Installing redis-server from conda-forge into $venv/redis"
  if "$conda" create --quiet --yes --prefix "$venv/redis" --override-channels --channel conda-forge \
    'redis-server>=7' >/dev/null; then
    ln -sf ../redis/bin/redis-server "$venv/bin/redis-server"
  fi
  found && exit
done
if command -v brew >/dev/null; then
  brew install redis || true
elif command -v apt-get >/dev/null; then
  # Debian's redis-server package only adds a link to this program, and a system service on port 6379.
  if sh "$(dirname "$0")/apt-install.sh" redis-tools; then
    ln -sf /usr/bin/redis-check-rdb "$venv/bin/redis-server"
  fi
fi
found && exit
echo "Found no redis-server 7.0 or newer. Install one, as with: conda install -c conda-forge redis-server" >&2
exit 1
