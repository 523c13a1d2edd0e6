# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Sorts the project's files by language.

ALL_FILES=() RUST_FILES=() PYTHON_FILES=() SHELL_FILES=()
export RUFF_NO_CACHE=true

while IFS= read -r -d '' file; do
	ALL_FILES+=("$file")
	read -r first_line <"$file" || true
	case $file:$first_line in
	*.rs:*) RUST_FILES+=("$file") ;;
	*.py:*) PYTHON_FILES+=("$file") ;;
	*.sh:* | *:'#!'*sh) SHELL_FILES+=("$file") ;;
	esac
done < <(find . \( -path ./build -o -name .git -o -name target -o -name __pycache__ \
	-o -name '.*_cache' \) -prune -o -type f -printf '%P\0' | sort -z)
