# shellcheck shell=bash disable=SC2154 # The first part of the driver, and the host, set variables.
# The lasting shell's driver, for bash or any POSIX sh. `session/cells/shell.rs` has the loop that calls it.
#
# A call is the line `MARK LENGTH LINES`, and then that many bytes and lines of code. The answer is a record
# on each stream, as `reply_parser.rs` describes. When the code makes the shell exit, the EXIT trap starts a
# new shell in the same process, and hands it the old one's state as its input.
#
# A call that has to stop gets SIGVTALRM, and no trap is set for that. A trap would wait for the current command,
# which would then run with an interrupted `$(...)` left empty. Without one, bash goes straight to its EXIT trap.
#
# The code shares this shell. So every name here has a prefix, and `command` gets past the code's functions.

# It has to run outside any function or condition, after which bash would put these traps back.
__plimsoll_end_call="command trap - $__plimsoll_call_traps; command set $__plimsoll_call_options"

__plimsoll_guard_exit() {
    command trap '{ __plimsoll_status=$?; command eval "$__plimsoll_end_call"; __plimsoll_restart; } 2> /dev/null' EXIT
}

__plimsoll_last_status() {
    return "${__plimsoll_status:-0}"
}

__plimsoll_run_handler() {
    set -- "$__plimsoll_handler"
    __plimsoll_handler=''
    __plimsoll_last_status && :
    command eval "$1" 1>&"$__plimsoll_out" 2>&"$__plimsoll_err"
}

# Ends a call, and waits for the next one.
__plimsoll_next() {
    __plimsoll_guard_exit
    [ -z "${__plimsoll_handler-}" ] || __plimsoll_run_handler
    if [ -n "$__plimsoll_mark" ]; then
        command printf '\000%se\n' "$__plimsoll_mark" >&"$__plimsoll_err"
        command printf '\000%ss%s\n' "$__plimsoll_mark" "$__plimsoll_status" >&"$__plimsoll_out"
        __plimsoll_mark=''
    fi
    if ! TMOUT=0 IFS=' ' command read -r __plimsoll_mark __plimsoll_bytes __plimsoll_lines <&"$__plimsoll_in"; then
        command trap - EXIT
        exit
    fi
    __plimsoll_read_code "$__plimsoll_bytes" "$__plimsoll_lines"
    return 0
}

__plimsoll_restart() {
    command set +a
    if [ -n "${__plimsoll_handler-}" ]; then
        # Inside an EXIT trap, the real `exit` would end the shell for good.
        command eval 'exit() { __plimsoll_status=${1-$__plimsoll_status}; __plimsoll_restart; }'
        __plimsoll_run_handler
    fi
    command unset -f exit
    __plimsoll_drop_locals
    __plimsoll_code=''
    __plimsoll_state=$(__plimsoll_print_state)
    export __plimsoll_mark __plimsoll_status __plimsoll_driver __plimsoll_loop __plimsoll_shell
    exec "$__plimsoll_shell" -c "$__plimsoll_loop" "$0" << END
$__plimsoll_state
END
}

if [ -n "${__plimsoll_mark+set}" ]; then
    __plimsoll_read_state
    command eval "$__plimsoll_state" > /dev/null 2>&1
    unset __plimsoll_state
else
    eval "exec $__plimsoll_in<&0 $__plimsoll_out>&1 $__plimsoll_err>&2"
fi
exec < /dev/null > /dev/null 2>&1

# Setting a variable again, after `unset`, keeps it from the programs that the code starts.
set -- "${__plimsoll_mark-}" "${__plimsoll_status-}" "$__plimsoll_driver" "$__plimsoll_loop" "$__plimsoll_shell"
unset __plimsoll_mark __plimsoll_status __plimsoll_driver __plimsoll_loop __plimsoll_shell
__plimsoll_mark=$1 __plimsoll_status=$2 __plimsoll_driver=$3 __plimsoll_loop=$4 __plimsoll_shell=$5
set --

__plimsoll_watch_traps
__plimsoll_last_status
