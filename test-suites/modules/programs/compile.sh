# Usage: sh compile.sh NAME COMPILER SOURCE EXPECTED [LAUNCHER...]
# Compiles a program of this folder, runs it, and compares what it prints. NAME is what a fault is blamed on.
name=$1 compiler=$2 source=$(dirname "$0")/$3 expected=$4
shift 4
if ! command -v "${compiler%% *}" > /dev/null; then
    echo "NOT TESTED: there is no ${compiler%% *}"
    exit 77
fi
folder=$(mktemp -d) && cp "$source" "$folder" && cd "$folder" || exit 77
trap 'rm -rf "$folder"' EXIT
if ! $compiler -O2 "$(basename "$source")" -o program -lm; then
    # A wrapper needs another module's compiler, and a compute node may lack the system's headers.
    if [ $# -gt 0 ] && ! echo '#include <stdio.h>' | cc -E - > /dev/null 2>&1; then
        echo "NOT TESTED: this node cannot compile any program"
        exit 77
    fi
    echo "FAULT: $name cannot compile a program."
    exit 1
fi
output=$("$@" ./program)
code=$?
if [ $code -ne 0 ]; then
    echo "FAULT: $name cannot run a program."
    exit $code
fi
if ! echo "$output" | grep -qx " *$expected"; then
    echo "The program prints '$output', and not '$expected'."
    echo "FAULT: $name gives wrong results."
    exit 1
fi
