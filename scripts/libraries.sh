#!/usr/bin/env bash
# Installs the system libraries that the tests need: glib for Procgen, and OSMesa for DeepMind Control.
# Arguments are further programs, each in the Debian package of its name or given as PROGRAM=PACKAGE.
set -euo pipefail

known=$(PATH=$PATH:/sbin ldconfig -p)
missing=()
[[ $known == *libglib-2.0* ]] || missing+=(libglib2.0-0)
[[ $known == *libOSMesa* ]] || missing+=(libosmesa6)
for program in "$@"; do command -v "${program%=*}" >/dev/null || missing+=("${program#*=}"); done
[ ${#missing[@]} = 0 ] && exit

if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
  echo "error: the tests need system packages; on Debian or Ubuntu: sudo apt-get install ${missing[*]}" >&2
  exit 1
fi
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
