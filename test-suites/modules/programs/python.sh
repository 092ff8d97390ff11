# Usage: sh python.sh SCRIPT ARGUMENT...
# Runs a script of this folder with any Python 3. It only calls the module's library, which needs no compiler this way.
script=$(dirname "$0")/$1
shift
for python in /usr/bin/python3 /usr/libexec/platform-python "$TESTSTEP_PYTHON" python3; do
    if "$python" -ISc 'import ctypes, cmath, random' 2> /dev/null; then
        exec "$python" -ISB "$script" "$@"
    fi
done
echo "NOT TESTED: this node has no Python 3 with ctypes"
exit 77
