# shellcheck shell=bash
# The lasting shell's driver, for bash or any POSIX sh. `session/cells/shell.rs` has the loop that calls it.
#
# A call is the line `MARK LENGTH LINES`, and then that many bytes and lines of code. The answer is a record
# on each stream, as `reply_parser.rs` describes. When the code makes the shell exit, the EXIT trap starts a
# new shell in the same process, and hands it the old one's state as its input.
#
# The code shares this shell. So every name here has a prefix, and `command` gets past the code's functions.

if [ -n "${BASH_VERSION-}" ]; then
    __plimsoll_in=250 __plimsoll_out=251 __plimsoll_err=252
    shopt -s expand_aliases

    __plimsoll_read_code() {
        LC_ALL=C command read -r -N "$1" __plimsoll_code
        # After `set -a`, a long script would make every program fail to start.
        command export -n __plimsoll_code
    } <&250

    __plimsoll_read_state() {
        IFS='' read -r -d '' __plimsoll_state
    }

    __plimsoll_print_state() {
        local IFS=$'\n' __plimsoll_name
        command shopt -p
        command set +o
        for __plimsoll_name in $(command compgen -v); do
            case $__plimsoll_name in
            BASH | BASH_* | BASHOPTS | BASHPID | COMP_WORDBREAKS | DIRSTACK | EPOCH*TIME | EPOCHSECONDS) ;;
            EUID | FUNCNAME | GROUPS | HISTCMD | IFS | LINENO | PIPESTATUS | PPID | RANDOM | SECONDS) ;;
            SHELLOPTS | SHLVL | SRANDOM | UID | _ | __plimsoll_*) ;;
            *) command declare -p "$__plimsoll_name" ;;
            esac
        done
        command declare -f
        command trap -p
        command alias -p
    }

    # The code's own EXIT trap is kept aside, and runs when the code exits. Only bash can tell which is set.
    __plimsoll_keep_handler() {
        local __plimsoll_found
        __plimsoll_found=$(command trap -p EXIT)
        case $__plimsoll_found in *__plimsoll_restart*) return ;; esac
        command eval "set -- $__plimsoll_found"
        __plimsoll_handler=${3-}
        __plimsoll_guard_exit
    }
else
    # A POSIX shell need not know a higher file descriptor than 9.
    __plimsoll_in=7 __plimsoll_out=8 __plimsoll_err=9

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

    # Such a shell cannot print its functions.
    __plimsoll_print_state() {
        command set
    }
fi

__plimsoll_guard_exit() {
    command trap '{ __plimsoll_restart $?; } 2> /dev/null' EXIT
}

__plimsoll_last_status() {
    return "${__plimsoll_status:-0}"
}

# Ends the call that gave the status $1, and waits for the next one.
__plimsoll_next() {
    command trap - URG
    command set +euvx
    __plimsoll_status=$1
    __plimsoll_guard_exit
    if [ -n "$__plimsoll_mark" ]; then
        command printf '\000%se\n' "$__plimsoll_mark" >&"$__plimsoll_err"
        command printf '\000%ss%s\n' "$__plimsoll_mark" "$1" >&"$__plimsoll_out"
    fi
    if ! IFS=' ' command read -r __plimsoll_mark __plimsoll_bytes __plimsoll_lines <&"$__plimsoll_in"; then
        command trap - EXIT
        exit
    fi
    # shellcheck disable=SC2154 # `read` has set it.
    __plimsoll_read_code "$__plimsoll_bytes" "$__plimsoll_lines"
    # SIGURG asks that the rest of the call be skipped. Only `exit` leaves a function, and a shell that does
    # not know whether it is in one exits at the second signal.
    __plimsoll_is_stuck=''
    command trap '{
        [ -n "${FUNCNAME-}$__plimsoll_is_stuck" ] || { __plimsoll_is_stuck=1; continue 1000; }
        exit 130
    } 2> /dev/null' URG
}

__plimsoll_restart() {
    command trap - URG
    command set +aeuvx
    __plimsoll_status=$1 __plimsoll_code=''
    if [ -n "${__plimsoll_handler-}" ]; then
        (
            __plimsoll_last_status && :
            eval "$__plimsoll_handler"
            exit "$__plimsoll_status"
        ) 1>&"$__plimsoll_out" 2>&"$__plimsoll_err"
        __plimsoll_status=$?
    fi
    __plimsoll_state=$(__plimsoll_print_state)
    # shellcheck disable=SC2154 # The host sets the last three.
    export __plimsoll_mark __plimsoll_status __plimsoll_driver __plimsoll_loop __plimsoll_shell
    exec "$__plimsoll_shell" -c "$__plimsoll_loop" "$0" << END
$__plimsoll_state
END
}

if [ -n "${__plimsoll_mark-}" ]; then
    __plimsoll_read_state
    command eval "$__plimsoll_state" 2> /dev/null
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

if [ -n "${BASH_VERSION-}" ]; then
    # bash handles the signal once `trap` has run, before any further code. A function in place of `trap`
    # would set off the RETURN trap that it has just set.
    trap '{ __plimsoll_keep_handler; } 2> /dev/null' WINCH
    # shellcheck disable=SC2154 # Nothing reads the variable.
    alias trap='__plimsoll_trap=$({ ((BASH_SUBSHELL > 1)) || kill -WINCH $$; } 2> /dev/null) trap'
fi
__plimsoll_last_status
