# shellcheck shell=sh
# The parts of the driver for a sandbox without bash. `common.sh` follows them.

# A POSIX shell need not know a higher file descriptor than 9.
__plimsoll_in=7 __plimsoll_out=8 __plimsoll_err=9
__plimsoll_call_options=+euvx __plimsoll_call_traps=VTALRM

__plimsoll_read_code() {
    __plimsoll_code='' __plimsoll_lines=$2
    while [ "$__plimsoll_lines" -gt 0 ] && IFS='' command read -r __plimsoll_line; do
        __plimsoll_code="$__plimsoll_code$__plimsoll_line
"
        __plimsoll_lines=$((__plimsoll_lines - 1))
    done
} <&7

__plimsoll_read_state() {
    while IFS='' read -r __plimsoll_line; do
        __plimsoll_state="${__plimsoll_state-}$__plimsoll_line
"
    done
}

__plimsoll_drop_locals() {
    :
}

# Such a shell cannot print its functions.
__plimsoll_print_state() {
    command set
}

__plimsoll_watch_traps() {
    :
}
